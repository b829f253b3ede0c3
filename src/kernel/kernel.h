// The contract between the driver and the matrix-multiply kernels. docs/architecture.md explains
// the terms used here: family, tile, strip, panel, unit and part.
//
// All kernels of a family add a result's products in the same order, so no choice of tile changes
// a bit. Kernels never allocate, start threads or query the processor.
#pragma once

#include "src/base/cpu.h"
#include "src/base/matrix.h"
#include "src/kernel/family_list.h"

// What turns complete sums into results. Each array has an entry per column, is padded to whole
// vectors, and may be NULL. With `row` the quantization of a row of A, in this order:
//
//   s += offset[n] + A's offset of the row                  integer sums only
//   s += (row.zero_point + input offset) * correction[n]    if A has a quantization
//   s = float(s) * scale[n]
//   s = s * row.scale + bias[n]                             row.scale is 1 without a quantization
//   s = clamp(s, min, max)
//   s = round(s) + output_zero_point                        8-bit output only
//
// Integer sums stay integers if there is no scale.
struct tp_finish {
  const int32_t* offset;
  const void* correction;  // Of the family's sum type.
  const float* scale;
  const float* bias;
  bool clamps;
  float min;
  float max;
  int32_t output_zero_point;
};

// ---- A kernel's arguments. All strides are bytes. ----

// A: rows of the family's input type.
struct tp_input_view {
  const char* data;
  size_t stride;
  size_t scales_offset;  // From a row's data to its f32 scale per block, if the family has those.
  size_t terms_offset;   // From a block's scale to its term; see find_terms in struct tp_family.
  size_t block_stride;   // For quantized blocks, where a row's data is its first block's record.
  const struct xnn_quantization_params* quantization;  // By row, or NULL.
  const int32_t* offsets;                              // By row, or NULL. For 8-bit weights only.
  bool lacks_offset;  // The rows are still int8; see tp_can_offset_input().
};

// Anything that lies in panels.
struct tp_panel_view {
  const char* data;
  size_t stride;        // Between packed rows.
  size_t panel_stride;  // Between panels.
};

// B: packed weights.
struct tp_weights_view {
  struct tp_panel_view values;
  struct tp_panel_view scales;  // A packed row for each block, if the family has those.
  size_t block_size;
  tp_element scales_type;
  float zero_point;  // Of 4-bit weights that meet f32 input.
  bool has_factors;  // Of quantized blocks: block_size is a superblock. See quantized_layout.h.
  // From a block's scale to the low 16 bits of its term, and from there to the high ones. Cut in
  // two, terms lie as the scales do. 0 if the operands have none.
  size_t terms_offset;
};

// What the sums start from: whole vectors of the sum type, or NULL for zeros.
struct tp_start_view {
  const char* data;
  size_t stride;
};

// C: where the results go.
struct tp_output_view {
  char* data;
  size_t stride;
  // One tile's, of which the last vector may be partly used. Tiles at least a panel wide also take
  // any multiple of their width, and then go along the rows.
  size_t columns;
  tp_element type;                 // The sum type, unless there is a finish.
  const struct tp_finish* finish;  // NULL stores the sums as they are.
  size_t finish_column;            // Where the first column is in the finish's arrays.
};

// Weights that will be needed soon. A kernel moves the address on by a step in each iteration of
// its loop, so that the tiles of a strip share the fetching.
struct tp_prefetch {
  uintptr_t address;
  size_t step;
};

// C = finish(start + A * B), for any number of rows by a few columns.
struct tp_strip {
  size_t k;  // A multiple of the family's k_step, unless tp_reads_in_place() allows otherwise.
  struct tp_input_view a;
  struct tp_weights_view b;
  struct tp_start_view start;
  struct tp_output_view c;
  struct tp_prefetch prefetch;
};

// ---- Kernels and their families ----

struct tp_kernel {
  const char* name;
  // Computes the rows from `first` up to `end`, a whole number of tiles.
  void (*run)(struct tp_strip* strip, size_t first, size_t end);
  uint8_t rows;
  uint8_t columns;
  uint8_t identity_parts;  // Unless 0, two of each this many parts go through winograd.h.
};

// A family with blocks sums each block of k apart, scales that sum, and adds it to an f32 total.
enum tp_block_scaling {
  tp_no_blocks,
  tp_unscaled_blocks,  // The sums are f16, which blocks keep short, or else split over lanes.
  tp_weight_scales,
  tp_weight_and_input_scales,
  tp_quantized_blocks,  // As quantized_layout.h describes.
};

// What the levels of quantized blocks mean.
struct tp_level_form {
  uint8_t scale_k;       // The most levels that are summed before they are scaled: 16 or 32.
  bool has_minimums;     // Each scale comes with a minimum, which is added to its weights.
  uint8_t zero;          // What the kernels multiply by is the true level plus this.
  const int8_t* table;   // The true levels, if the stored ones are indices. Otherwise NULL.
  bool has_short_sums;   // Each lane keeps two sums of 16 bits, and not one of 32.
  int8_t highest_input;  // The input's levels go from -128 up to this.
  // How many values at the start of each half of a block can go through Winograd's identity.
  uint8_t crossed_k;
};

enum { TP_MAX_KERNELS = 24, TP_MAX_STRIP_COLUMNS = 128 };

// Kernels that share their arithmetic and their layout of weights, and differ only in their tile.
struct tp_family {
  // The arithmetic.
  tp_element input_type;  // TP_U8 stands for int8 plus 128.
  tp_element weight_type;
  tp_element sum_type;
  unsigned output_types;  // What a finish can store, as TP_TYPE_BIT()s.
  enum tp_block_scaling scaling;
  size_t block_size;  // 0 without blocks, or if the weights bring their own.
  struct tp_level_form levels;
  // Finds the term of each block of a row or a column, which Winograd's identity needs. NULL unless
  // a kernel uses that.
  void (*find_terms)(int32_t* terms, const int16_t* values, size_t k);

  // Each value of a part has a lane of its own in every column, so a tile has part_k vectors of
  // sums where others have one.
  bool splits_columns;

  // The layout.
  uint8_t unit_bytes;      // Of one column in a packed row.
  uint8_t vector_columns;  // Of one vector of sums.
  uint8_t panel_columns;
  uint8_t k_step;  // Both operands are padded with zeros to a multiple of this.

  // The loop.
  uint8_t part_k;  // The k of one multiply-add instruction.
  uint8_t loop_k;  // The k of one iteration: up to four times k_step.

  // The rest is filled in by the family's skeleton.
  //
  // Rows of input come in pairs. Each 16 bytes of the first row's place hold 8 values of both rows,
  // and the second row's place holds the next 8. An odd last row is plain, so a tile with an odd
  // number of rows must be the last. Each width has a kernel of two rows.
  bool pairs_rows;
  // Lanes run along k, and not across columns. Neither the columns nor the input need padding. The
  // lanes are added up at the end, so cutting k in two would change the result.
  bool has_lanes_along_k;
  // Kernels can read plain [n][k] weights in place, through tp_view_columns().
  bool reads_columns;

  enum tp_family_id id;
  enum tp_isa isa;
  // Widths are vector_columns times a power of two, and each has a kernel of one row.
  const struct tp_kernel* kernels;
  size_t kernel_count;
};

// Integer kernels read a 4-bit weight as the high half of a byte, so their sums are 16 times too
// large.
enum { TP_NIBBLE_SHIFT = 4 };

// The values of k that share a scale in the i16 family.
enum { TP_I16_BLOCK = 128 };

// The rows that share the decoding of quantized blocks. More would push their totals out of L1.
enum { TP_CHUNK_ROWS = 64 };

TP_INLINE bool tp_has_block_scales(const struct tp_family* family) {
  return family->scaling != tp_no_blocks && family->scaling != tp_unscaled_blocks;
}

// What is added to int8 input, where the instruction wants it unsigned.
TP_INLINE int32_t tp_input_offset(const struct tp_family* family) {
  return family->input_type == TP_U8 ? 128 : 0;
}

// Whether kernels can add that offset themselves, at an instruction per row and part. With 4-bit
// weights they have no register left for it.
TP_INLINE bool tp_can_offset_input(const struct tp_family* family) {
  return family->input_type == TP_U8 && family->weight_type == TP_I8;
}

// The columns that one vector of sums has while a kernel multiplies.
TP_INLINE size_t tp_columns_in_loop(const struct tp_family* family) {
  return family->splits_columns ? family->vector_columns / family->part_k : family->vector_columns;
}

TP_INLINE bool tp_reads_only_columns(const struct tp_family* family) {
  return family->reads_columns && !family->has_lanes_along_k;
}

// The columns of a panel of the weights' values. With vectors under 512 bits, quantized blocks give
// each vector a panel: a Zen 3 reads several streams from memory faster than one, and a Zen 5
// slower. Their scales always lie in whole panels.
TP_INLINE size_t tp_values_panel(const struct tp_family* family) {
  const bool splits = family->scaling == tp_quantized_blocks && family->vector_columns < 16;
  return splits ? family->vector_columns : family->panel_columns;
}

// The columns that `n` take once packed.
TP_INLINE size_t tp_packed_columns(const struct tp_family* family, size_t n) {
  return family->has_lanes_along_k ? n : tp_align(n, family->vector_columns);
}
