// Vector access to one row of a block, its partial last vector included.
#pragma once

#include "src/simd/simd.h"
#include "src/softmax/kernels.h"

TP_INLINE vf32 load(enum tp_type type, const void* row, size_t at, size_t count) {
  const vu32 v = v_load_as(type, (const char*)row + at * tp_type_bytes(type), count);
  return type == TP_U8 ? v_to_float((vi32)v) : (vf32)v;
}

TP_INLINE void store(enum tp_type type, void* row, size_t at, vf32 v, size_t count) {
  const vu32 bits = type == TP_U8 ? (vu32)v_round(v_min(v * 256.0F, v_splat(255.0F))) : (vu32)v;
  v_store_as(type, (char*)row + at * tp_type_bytes(type), bits, count);
}

// The tail of a row of `count` elements is its last 1 to LANES of them. Without masked access, the
// tail's vector is the one that ends the row, so it may overlap the vector before it. A pass that
// works in place therefore reads the tail first.
struct tail {
  size_t start;  // The index of the tail's first element, where the main loop ends.
  size_t at;     // The index of the element in the vector's first lane.
  size_t lanes;  // How many of the vector's lanes lie inside the row.
  bool whole;    // All lanes may be read and written, even those outside the row.
};

TP_INLINE struct tail tail_of(size_t count) {
  const size_t start = tp_round_down(count - 1, LANES);
  return !SIMD_HAS_MASKS && count >= LANES ? (struct tail){start, count - LANES, LANES, true}
                                           : (struct tail){start, start, count - start, false};
}

// Partial access is slow without masks. So in a dense block, a row shorter than a vector is read
// and written as a whole vector that reaches into the next rows. Those are written later, and so
// end up right.
TP_INLINE struct tail tail_in_block(const struct tp_softmax_block* block, size_t index,
                                    size_t count) {
  struct tail tail = tail_of(count);
  if (!SIMD_HAS_MASKS && !tail.whole) {
    tail.whole = block->dense && (block->rows - index) * count >= LANES;
  }
  return tail;
}

// `v` in the lanes that hold the tail's own elements, and `other` elsewhere.
TP_INLINE vf32 only_tail(struct tail tail, vf32 v, float other) {
  // Loading the lane mask from the right place in this table is cheaper than computing it.
  static const int32_t ones_between[3 * LANES] = {[LANES] = EACH_LANE(LANE_SAME, -1)};
  const size_t window =
      tail.at == tail.start ? 2 * LANES - tail.lanes : LANES - (tail.start - tail.at);
  return v_select((vi32)v_load(ones_between + window), v, v_splat(other));
}

TP_INLINE vf32 load_tail(enum tp_type type, const void* row, struct tail tail) {
  return tail.whole ? load(type, row, tail.at, LANES) : load(type, row, tail.at, tail.lanes);
}

TP_INLINE void store_tail(enum tp_type type, void* row, struct tail tail, vf32 v) {
  if (tail.whole) {
    store(type, row, tail.at, v, LANES);
  } else {
    store(type, row, tail.at, v, tail.lanes);
  }
}

// The same tail in the staged row, which always has room for a whole vector.
TP_INLINE struct tail staged_tail(struct tail tail) {
  tail.whole = !SIMD_HAS_MASKS;
  return tail;
}

// One row of logits. The first four members are compile-time constants that specialize a pass.
struct row {
  enum tp_type type;
  enum tp_type mask_type;  // TP_NONE without a mask.
  bool scaled;
  bool shifted;  // The input is staged logits, from which `shift` is subtracted.
  const char* input;
  const char* mask;
  char* staged;
  size_t count;
  float scale;
  float shift;
};

TP_INLINE struct row first_row(enum tp_type type, enum tp_logit_form form,
                               const struct tp_softmax_block* block) {
  const enum tp_type mask_type = form == tp_logits_masked ? type : TP_F32;
  return (struct row){.type = type,
                      .mask_type = form >= tp_logits_masked ? mask_type : TP_NONE,
                      .scaled = form != tp_logits_plain,
                      .input = block->input,
                      .mask = block->mask,
                      .staged = block->staged,
                      .count = block->channels,
                      .scale = block->scale};
}

TP_INLINE bool has_mask(struct row row) { return row.mask_type != TP_NONE; }

TP_INLINE void next_row(struct row* row, const struct tp_softmax_block* block) {
  row->input += block->input_stride;
  if (has_mask(*row)) {
    row->mask += block->mask_stride;
  }
  row->staged += block->staged_stride;
  row->count += block->growth;
}

TP_INLINE vf32 tail_logits(struct row row, struct tail tail) {
  const vf32 x = load_tail(row.type, row.input, tail);
  if (has_mask(row)) {
    return v_fma(x, v_splat(row.scale), load_tail(row.mask_type, row.mask, tail));
  }
  if (row.shifted) {
    return x - row.shift;
  }
  return row.scaled ? x * row.scale : x;
}

TP_INLINE vf32 logits_at(struct row row, size_t at) {
  return tail_logits(row, (struct tail){at, at, LANES, true});
}
