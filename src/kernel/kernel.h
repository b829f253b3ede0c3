// The contract between the driver and the matrix-multiply kernels.
//
// Every kernel starts its sums from `start`, and adds float products in order of k.
// So within a family, no choice of tile, blocking or threads changes a result.
// Kernels never allocate, start threads or query the processor.
#pragma once

#include "src/base/cpu.h"
#include "src/base/matrix.h"

// What turns complete sums into results. Each array has an entry per column, is
// padded to whole vectors, and may be NULL. In order:
//
//   s += offset[n]                                          integer sums
//   s += (row.zero_point + input offset) * correction[n]    given row terms
//   s = float(s) * scale[n]
//   s = s * row.scale + bias[n]                             row.scale is 1 without row terms
//   s = clamp(s, min, max)
//   s = round(s) + output_zero_point                        8-bit output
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

// One strip of a product: any number of rows, by some columns. Strides are bytes.
struct tp_strip {
  size_t k;  // A multiple of the family's k_step, unless tp_reads_in_place() allows otherwise.
  // One tile's, of which the last vector may be partly used. Tiles at least a panel wide
  // also take any multiple of their width, and then go along the rows.
  size_t columns;

  const char* a;
  size_t a_stride;
  bool a_is_signed;  // See tp_flips_input().

  const char* w;
  size_t w_stride;        // Between packed rows.
  size_t w_panel_stride;  // For tiles wider than a panel.
  float w_zero_point;     // tp_family_f32_u4w

  const char* start;  // Whole vectors of the sum type, or NULL for zeros.
  size_t start_stride;

  char* c;
  size_t c_stride;
  enum tp_type c_type;  // The sum type, unless there is a finish.

  const struct tp_finish* finish;                   // NULL stores the sums as they are.
  size_t column;                                    // The strip's first, in the finish's arrays.
  const struct xnn_quantization_params* row_terms;  // May be NULL.

  // Families with blocks: each block_k values of k are summed apart, scaled and then added.
  size_t block_k;
  const char* w_scales;  // A row of 16-bit scales per block, laid out in panels like w.
  size_t w_scales_stride;
  size_t w_scales_panel_stride;
  enum tp_type w_scales_type;
  size_t a_scales_offset;  // From the start of a row of A to its f32 scale per block.

  // Weights that a later strip needs. Kernels advance it by one step per loop iteration.
  uintptr_t prefetch;
  size_t prefetch_step;
};

// Computes rows [first, end), a whole number of tiles.
typedef void (*tp_kernel_fn)(struct tp_strip* strip, size_t first, size_t end);

struct tp_kernel {
  const char* name;
  tp_kernel_fn run;
  uint8_t rows;
  uint8_t columns;
};

// By input type, then weight type where it differs.
enum tp_family_id {
  tp_family_f32,
  tp_family_f32_thin,
  tp_family_f32_f16w,
  tp_family_f32_bf16w,
  tp_family_f32_i8w,
  tp_family_f32_u4w,
  tp_family_f16,
  tp_family_f16_fast,
  tp_family_bf16,
  tp_family_f64,
  tp_family_i32,
  tp_family_i8,
  tp_family_i8_thin,
  tp_family_i8_i4w,
  tp_family_i8_b4w,
  TP_FAMILY_COUNT,
};

enum tp_block_scaling {
  tp_no_blocks,
  tp_unscaled_blocks,  // Narrow sums, folded into f32 after each block.
  tp_weight_scales,
  tp_weight_and_input_scales,
};

enum { TP_MAX_KERNELS = 24, TP_MAX_STRIP_COLUMNS = 128 };

// Kernels that share their arithmetic and their layout of weights.
//
// Weights are packed in panels of panel_columns; the last panel is only as wide as
// it must be, in steps of vector_columns. A panel is a run of packed rows, each
// holding unit_bytes of consecutive k for one column after another.
struct tp_family {
  enum tp_family_id id;
  enum tp_isa isa;
  enum tp_type input_type;  // TP_U8 stands for int8 plus 128.
  enum tp_type weight_type;
  enum tp_type sum_type;
  unsigned output_types;  // What a finish can store.
  uint8_t unit_bytes;
  uint8_t k_step;  // Both operands are padded to a multiple of this, the input with zeros.
  uint8_t part_k;  // The k of one multiply-add instruction.
  uint8_t loop_k;  // The k of one loop iteration.
  uint8_t vector_columns;
  uint8_t panel_columns;
  // Rows of input come in pairs, whose every 16 bytes hold the low halves of both rows in the
  // first, and the high halves in the second. An odd last row is plain, so a tile with an odd
  // number of rows must be the last. Each width has a kernel of two rows.
  bool pairs_rows;
  // For less than a vector of columns. Lanes then run along k, a unit fills a vector, and the
  // one panel has tp_thin_columns(). The lanes are added up at the end, so k cannot be cut into
  // blocks.
  bool is_thin;
  enum tp_block_scaling scaling;
  size_t block_k;  // 0 if the weights bring their own.
  // Widths are vector_columns times a power of two. Each, up to a panel, has a kernel of one row.
  const struct tp_kernel* kernels;
  size_t kernel_count;
};

// Integer kernels read a 4-bit weight as the high half of a byte, so their sums are 16 times too
// large.
enum { TP_NIBBLE_SHIFT = 4 };

static inline int32_t tp_input_offset(const struct tp_family* family) {
  return family->input_type == TP_U8 ? 128 : 0;
}

// Whether kernels can add the offset to int8 input themselves, at an instruction per row and
// step. With 4-bit weights they have no register left for it.
static inline bool tp_flips_input(const struct tp_family* family) {
  return family->input_type == TP_U8 && family->weight_type == TP_I8;
}

// Thin kernels take columns four at a time, then two or one.
static inline size_t tp_thin_columns(size_t n) { return n + (n % 4 == 3); }
