// Vector loops that rearrange weights into packed rows. Strides are bytes.
#pragma once

#include "src/rows/converter.h"

// Where packed rows go: each holds a unit, a power of two bytes, for each of `width` columns.
struct tp_panel {
  char* data;
  size_t stride;
  size_t unit_bytes;
  size_t width;
};

// Of [k][n] values, this many rows are packed at a time. Each is a stream, and at a stride that is
// a power of two they all share a set of L1.
enum { TP_ROWS_AT_ONCE = 8 };

// Each fills the columns and the part of the last unit that `from` lacks with zeros.
struct tp_packer {
  // goi: each row of `from` is one column's weights. Prefetching pays only if they are in memory.
  void (*transpose)(const struct tp_panel* to, const struct tp_rows* from, bool prefetches);

  // gio: each row of `from` is one k, and a unit takes `bits` of an 8- or 16-bit element from
  // several.
  void (*interleave)(const struct tp_panel* to, const struct tp_rows* from, size_t bits);

  // gio, where a unit is one element: copies rows that fill whole panels, which lie `panel_stride`
  // apart.
  void (*deal_rows)(const struct tp_panel* first, size_t panel_stride, const struct tp_rows* from);

  // In place, flips the `flip` bits of each byte. With `nibbles`, also moves the first half
  // of each unit's weights to its low nibbles and the second half to its high ones.
  void (*recode)(void* data, size_t bytes, size_t unit_bytes, uint8_t flip, bool nibbles);
};
