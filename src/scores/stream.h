// Fetches rows from memory ahead of their use, in the order of their addresses and at the pace of
// the arithmetic. The processor's own prefetcher does not run far enough ahead of a busy loop.
#pragma once

#include "src/rows/converter.h"
#include "src/scores/operand.h"

// A prefetch never faults, so a stream may run past the last row.
struct tp_stream {
  uintptr_t next;
  uintptr_t row_end;
  size_t row_bytes;
  size_t stride;
  ptrdiff_t credit;  // Bytes that are due. It is negative after a line that was more than enough.
};

// Starts `skipped` rows on from the first.
TP_INLINE struct tp_stream tp_open_stream(const struct tp_rows* rows, size_t skipped) {
  const uintptr_t start = (uintptr_t)rows->data + skipped * rows->stride;
  const size_t bytes = tp_operand_bytes(rows->type, rows->columns);
  return (struct tp_stream){start, bytes == rows->stride ? UINTPTR_MAX : start + bytes, bytes,
                            rows->stride, 0};
}

TP_INLINE void tp_fetch(struct tp_stream* stream, size_t bytes) {
  for (stream->credit += (ptrdiff_t)bytes; stream->credit > 0; stream->credit -= TP_CACHE_LINE) {
    __builtin_prefetch((const void*)stream->next);
    stream->next += TP_CACHE_LINE;
    if (__builtin_expect(stream->next >= stream->row_end, 0)) {
      stream->credit += (ptrdiff_t)(stream->next - stream->row_end);
      stream->row_end += stream->stride;
      stream->next = stream->row_end - stream->row_bytes;
    }
  }
}
