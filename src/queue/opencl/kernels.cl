// The OpenCL kernels. Element types and steps are data, so this builds into just two programs: one
// for f32 sums and one for i32 sums. The host defines FLOAT_SUMS, the TP_* constants, and:
//
//   LANES                     elements in a vector
//   TILE_ROWS, TILE_VECTORS   the sums that a work item holds in registers
//   TILES_M, TILES_N          such tiles per work item
//   ITEMS_M, ITEMS_N          work items per group
//   BLOCK_K                   steps of k that a group copies to local memory at a time
//
// A work-group computes one block of the output, BLOCK_M x BLOCK_N. The block's columns are TILES_N
// panels side by side, and a panel is one tile wide for each of the ITEMS_N work items.
#pragma OPENCL FP_CONTRACT OFF

#define ITEMS (ITEMS_M * ITEMS_N)
#define BLOCK_M (ITEMS_M * TILES_M * TILE_ROWS)
#define PANEL_VECTORS (ITEMS_N * TILE_VECTORS)
#define BLOCK_N (TILES_N * PANEL_VECTORS * LANES)
// One vector of padding spreads the rows of x in local memory over banks and cache sets.
#define X_PITCH (BLOCK_K + LANES)
// A float sum is folded into its total after this many products, which keeps the relative error of
// a sum of like-signed terms near 6e-5 at worst, however long it is. A multiple of any BLOCK_K.
#define FOLD_K 2048

// Names for vectors of LANES elements. With 8 lanes, WIDE(float) is float8, AS(int) is as_int8 and
// CONVERT(char, _sat) is convert_char8_sat.
#define PASTE(a, b, c) a##b##c
#define EXPAND(a, b, c) PASTE(a, b, c)
#define WIDE(name) EXPAND(name, LANES, )
#define AS(type) EXPAND(as_, type, LANES)
#define CONVERT(type, mode) EXPAND(convert_##type, LANES, mode)

#if FLOAT_SUMS
#define SUM float
#else
#define SUM uint  // Integer sums wrap, which only unsigned arithmetic guarantees.
#endif
typedef SUM sum_t;
typedef WIDE(SUM) vector_t;
typedef WIDE(uint) bits_t;

// These four must match the structs of the same names in arguments.h.
typedef struct {
  ulong offset, row_stride, column_stride;
  uint type;
  uint buffer;
  uint constant_bits;
  uint padding;
} operand_t;

typedef struct {
  operand_t x, y;
  ulong kind, k;
} step_t;

typedef struct {
  ulong m, n, step_count;
  step_t steps[TP_MAX_STEPS];
} gemm_t;

typedef struct {
  ulong rows, channels;
  operand_t input, mask, output;
  long causal_offset;
  float scale;
  uint flags;
} softmax_t;

#define BUFFER_PARAMETERS                                                                   \
  global uchar *b0, global uchar *b1, global uchar *b2, global uchar *b3, global uchar *b4, \
      global uchar *b5, global uchar *b6, global uchar *b7
#define BUFFERS b0, b1, b2, b3, b4, b5, b6, b7

// ---- Matrices ----

typedef struct {
  global uchar* data;
  ulong rows, columns;
  ulong row_stride, column_stride;
  uint type;
  uint element_bytes;
  uint constant_bits;
} matrix_t;

// The part of a rows x columns operand from (row, column) on.
static matrix_t matrix_from(operand_t x, ulong rows, ulong columns, ulong row, ulong column,
                            BUFFER_PARAMETERS) {
  global uchar* const buffers[] = {BUFFERS};
  const uint size = x.type == TP_F32 || x.type == TP_I32 ? 4 : FLOAT_SUMS ? 2 : 1;
  const ulong offset = x.offset + row * x.row_stride + column * x.column_stride;
  const matrix_t matrix = {buffers[x.buffer] + offset * size,
                           rows - row,
                           columns - column,
                           x.row_stride,
                           x.column_stride,
                           x.type,
                           size,
                           x.constant_bits};
  return matrix;
}

#if FLOAT_SUMS

// The bits of an element that is narrower than a sum: f16 or bf16 here, and i8 or u8 below.
#define NARROW ushort

static vector_t widen(WIDE(ushort) bits, uint type) {
  return type == TP_F16 ? WIDE(vload_half)(0, (const half*)&bits)
                        : AS(float)(CONVERT(uint, )(bits) << 16);
}

static WIDE(ushort) narrow(vector_t s, uint type) {
  WIDE(ushort) result;
  if (type == TP_F16) {
    EXPAND(vstore_half, LANES, _rte)(s, 0, (half*)&result);
    return result;
  }
  // bf16 rounds to nearest even, but a NaN is only made quiet, since rounding could lose it.
  const bits_t bits = AS(uint)(s);
  const bits_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return CONVERT(ushort, )(select(rounded, bits | 0x400000, isnan(s)) >> 16);
}

#else

#define NARROW uchar

static vector_t widen(WIDE(uchar) bits, uint type) {
  return type == TP_U8 ? CONVERT(uint, )(bits) : AS(uint)(CONVERT(int, )(AS(char)(bits)));
}

static WIDE(uchar) narrow(vector_t s, uint type) {
  return type == TP_U8 ? CONVERT(uchar, _sat)(AS(int)(s))
                       : AS(uchar)(CONVERT(char, _sat)(AS(int)(s)));
}

#endif

// LANES elements of a row from `column`, which must exist. Lanes past the row's end repeat its
// last.
static vector_t load(matrix_t x, ulong row, ulong column) {
  if (x.type == TP_CONSTANT) {
    return AS(SUM)((bits_t)x.constant_bits);
  }
  global const uchar* first =
      x.data + (row * x.row_stride + column * x.column_stride) * x.element_bytes;
  const uint last = min(x.columns - column, (ulong)LANES) - 1;
  const bool whole = x.column_stride == 1 && last == LANES - 1;
  if (x.element_bytes == 4) {
    global const sum_t* elements = (global const sum_t*)first;
    if (whole) {
      return WIDE(vload)(0, elements);
    }
    sum_t lanes[LANES];
#pragma unroll
    for (uint i = 0; i < LANES; i++) {
      lanes[i] = elements[min(i, last) * x.column_stride];
    }
    return WIDE(vload)(0, lanes);
  }
  global const NARROW* elements = (global const NARROW*)first;
  if (whole) {
    return widen(WIDE(vload)(0, elements), x.type);
  }
  NARROW lanes[LANES];
#pragma unroll
  for (uint i = 0; i < LANES; i++) {
    lanes[i] = elements[min(i, last) * x.column_stride];
  }
  return widen(WIDE(vload)(0, lanes), x.type);
}

static void store(matrix_t x, ulong row, ulong column, vector_t s) {
  global uchar* first = x.data + (row * x.row_stride + column * x.column_stride) * x.element_bytes;
  const uint count = min(x.columns - column, (ulong)LANES);
  const bool whole = x.column_stride == 1 && count == LANES;
  if (x.element_bytes == 4 && whole) {
    WIDE(vstore)(s, 0, (global sum_t*)first);
  } else if (x.element_bytes == 4) {
    sum_t lanes[LANES];
    WIDE(vstore)(s, 0, lanes);
    for (uint i = 0; i < count; i++) {
      ((global sum_t*)first)[i * x.column_stride] = lanes[i];
    }
  } else if (whole) {
    WIDE(vstore)(narrow(s, x.type), 0, (global NARROW*)first);
  } else {
    NARROW lanes[LANES];
    WIDE(vstore)(narrow(s, x.type), 0, lanes);
    for (uint i = 0; i < count; i++) {
      ((global NARROW*)first)[i * x.column_stride] = lanes[i];
    }
  }
}

// ---- Fused matrix multiply ----

#if FLOAT_SUMS

static vector_t multiply_add(vector_t a, vector_t b, vector_t s) {
#pragma OPENCL FP_CONTRACT ON  // Unlike fma(), this is fast on a device without the instruction.
  return a * b + s;
}

// What rounding lost when it gave `sum` for a + b (Knuth's two-sum), or 0 if the sum is not finite.
static vector_t rounding_error(vector_t a, vector_t b, vector_t sum) {
  const vector_t b_taken = sum - a;
  const vector_t error = (a - (sum - b_taken)) + (b - b_taken);
  return isfinite(error) ? error : 0.0f;
}

static vector_t times_sigmoid(vector_t factor, vector_t u) { return factor / (1.0f + exp(-u)); }

// The steps whose meaning depends on the type of the sums.
static vector_t apply_typed(uint kind, vector_t s, vector_t x) {
  // At -infinity the gated activations multiply by 0, which must not give NaN.
  const vector_t finite = s < -FLT_MAX ? -FLT_MAX : s;
  switch (kind) {
    case TP_MIN:
      return x < s || isnan(x) ? x : s;
    case TP_MAX:
      return x > s || isnan(x) ? x : s;
    case TP_LEAKY_RELU:
      return s < 0.0f ? s * x : s;
    case TP_GELU:
      return finite * (0.5f * erfc(s * -M_SQRT1_2_F));
    case TP_TANH:
      return tanh(s);
    case TP_GELU_TANH:  // (1 + tanh(u)) / 2 is sigmoid(2 * u).
      return times_sigmoid(finite, s * (1.5957691216f + 0.0713548163f * s * s));
    case TP_SILU:
      return times_sigmoid(finite, s);
    case TP_SIGMOID:
      return times_sigmoid(1.0f, s);
    default:  // The host sends no other kind.
      return s;
  }
}

#else

static vector_t multiply_add(vector_t a, vector_t b, vector_t s) { return a * b + s; }

static vector_t rounding_error(vector_t a, vector_t b, vector_t sum) { return 0; }

static vector_t apply_typed(uint kind, vector_t s, vector_t x) {
  switch (kind) {
    case TP_MIN:
      return AS(uint)(min(AS(int)(s), AS(int)(x)));
    case TP_MAX:
      return AS(uint)(max(AS(int)(s), AS(int)(x)));
    case TP_SHIFT_LEFT:
      return s << x;
    case TP_SHIFT_RIGHT:
      return AS(uint)(AS(int)(s) >> AS(int)(x));
    default:  // The host sends no other kind.
      return s;
  }
}

#endif

// Applies any step but a product to one vector of sums.
static vector_t apply(uint kind, vector_t s, matrix_t x, matrix_t y, uint row, uint column) {
  if (kind == TP_STORE) {
    store(x, row, column, s);
    return s;
  }
  const vector_t operand = load(x, row, column);
  switch (kind) {
    case TP_START:
      return operand;
    case TP_ADD:
      return s + operand;
    case TP_SUBTRACT:
      return s - operand;
    case TP_SUBTRACT_FROM:
      return operand - s;
    case TP_MULTIPLY:
      return s * operand;
    case TP_ADD_OUTER:
      return s + operand * load(y, row, column);
    default:
      return apply_typed(kind, s, operand);
  }
}

// The group copies up to rows x vectors of `x` to local memory, converted to sums.
static void stage(matrix_t x, local vector_t* block, uint rows, uint vectors, uint pitch) {
  // Consecutive loads follow the order of the elements in memory.
  const bool along_rows = x.column_stride <= x.row_stride;
  for (uint i = get_local_id(0); i < rows * vectors; i += ITEMS) {
    const uint row = along_rows ? i / vectors : i % rows;
    const uint part = along_rows ? i % vectors : i / rows;
    if (row < x.rows && part * LANES < x.columns) {
      block[row * pitch + part] = load(x, row, part * LANES);
    }
  }
}

// Adds `depth` products to each sum of a tile, in order of k.
static void multiply_tile(vector_t* tile, local const sum_t* x, local const vector_t* y,
                          uint depth) {
  vector_t s[TILE_ROWS * TILE_VECTORS];
#pragma unroll
  for (uint i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
    s[i] = tile[i];
  }
  for (size_t k = 0; k < depth; k++) {
#pragma unroll
    for (uint i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
      s[i] = multiply_add((vector_t)x[i / TILE_VECTORS * ITEMS_M * X_PITCH + k],
                          y[k * PANEL_VECTORS + i % TILE_VECTORS * ITEMS_N], s[i]);
    }
  }
#pragma unroll
  for (uint i = 0; i < TILE_ROWS * TILE_VECTORS; i++) {
    tile[i] = s[i];
  }
}

// Moves partial sums into their totals, and keeps in each what its total was too coarse to take.
static void fold(vector_t* sums, vector_t* totals, uint count, bool is_first) {
  for (uint i = 0; i < count; i++) {
    const vector_t before = is_first ? (vector_t)0 : totals[i];
    totals[i] = before + sums[i];
    sums[i] = rounding_error(before, sums[i], totals[i]);
  }
}

// The items of a group take the block's rows and vectors in turn, so that neighbouring items touch
// neighbouring memory.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void gemm(constant gemm_t* problem,
                                                                    BUFFER_PARAMETERS) {
  local vector_t x_block[BLOCK_M * X_PITCH / LANES];
  local vector_t y_panel[BLOCK_K * PANEL_VECTORS];
  const ulong m = problem->m;
  const ulong n = problem->n;
  const ulong blocks_n = (n + BLOCK_N - 1) / BLOCK_N;
  const ulong row = get_group_id(0) / blocks_n * BLOCK_M;
  const ulong column = get_group_id(0) % blocks_n * BLOCK_N;
  const uint item_m = get_local_id(0) / ITEMS_N;
  const uint item_n = get_local_id(0) % ITEMS_N;
  const uint tiles_m = min((m - row - 1) / (ITEMS_M * TILE_ROWS) + 1, (ulong)TILES_M);
  const uint tiles_n = min((n - column - 1) / (PANEL_VECTORS * LANES) + 1, (ulong)TILES_N);
  const uint panel_sums = tiles_m * TILE_ROWS * TILE_VECTORS;

  vector_t sums[TILES_N][TILES_M * TILE_ROWS * TILE_VECTORS];
  vector_t totals[TILES_N][TILES_M * TILE_ROWS * TILE_VECTORS];  // Only long products use them.
  for (uint panel = 0; panel < tiles_n; panel++) {
    for (uint i = 0; i < panel_sums; i++) {
      sums[panel][i] = 0;
    }
  }
  for (uint index = 0; index < problem->step_count; index++) {
    const step_t step = problem->steps[index];
    for (ulong k = 0; k < step.k; k += BLOCK_K) {
      stage(matrix_from(step.x, m, step.k, row, k, BUFFERS), x_block, BLOCK_M, BLOCK_K / LANES,
            X_PITCH / LANES);
      for (uint panel = 0; panel < tiles_n; panel++) {
        stage(matrix_from(step.y, step.k, n, k, column + panel * PANEL_VECTORS * LANES, BUFFERS),
              y_panel, BLOCK_K, PANEL_VECTORS, PANEL_VECTORS);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint tile = 0; tile < tiles_m; tile++) {
          multiply_tile(&sums[panel][tile * TILE_ROWS * TILE_VECTORS],
                        (local sum_t*)x_block + (tile * TILE_ROWS * ITEMS_M + item_m) * X_PITCH,
                        y_panel + item_n, min(step.k - k, (ulong)BLOCK_K));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
      }
      const ulong done = k + BLOCK_K;
      if (FLOAT_SUMS && done % FOLD_K == 0 && done < step.k) {
        for (uint panel = 0; panel < tiles_n; panel++) {
          fold(sums[panel], totals[panel], panel_sums, done == FOLD_K);
        }
      }
    }
    if (FLOAT_SUMS && step.k > FOLD_K) {
      for (uint panel = 0; panel < tiles_n; panel++) {
        for (uint i = 0; i < panel_sums; i++) {
          sums[panel][i] += totals[panel][i];
        }
      }
    }
    const matrix_t x = matrix_from(step.x, m, n, row, column, BUFFERS);
    const matrix_t y = matrix_from(step.y, m, n, row, column, BUFFERS);
    // A product has been applied above. Any other step has k = 0, and is applied here.
    const uint rows = step.kind == TP_PRODUCT ? 0 : min(x.rows, (ulong)BLOCK_M);
    const uint columns = min(x.columns, (ulong)BLOCK_N);
    for (uint i = 0; i * ITEMS_M + item_m < rows; i++) {
      for (uint j = 0; (j * ITEMS_N + item_n) * LANES < columns; j++) {
        vector_t* s = &sums[j / TILE_VECTORS][i * TILE_VECTORS + j % TILE_VECTORS];
        *s = apply(step.kind, *s, x, y, i * ITEMS_M + item_m, (j * ITEMS_N + item_n) * LANES);
      }
    }
  }
}

// ---- Softmax ----

#if FLOAT_SUMS

// The sum or the maximum of every lane of every item in the group.
static float reduce(vector_t v, bool add, local float* scratch) {
  float lanes[LANES];
  WIDE(vstore)(v, 0, lanes);
  float result = lanes[0];
  for (uint i = 1; i < LANES; i++) {
    result = add ? result + lanes[i] : fmax(result, lanes[i]);
  }
  const uint item = get_local_id(0);
  scratch[item] = result;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint step = ITEMS / 2; step != 0; step /= 2) {
    if (item < step) {
      const float other = scratch[item + step];
      scratch[item] = add ? scratch[item] + other : fmax(scratch[item], other);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return scratch[0];
}

// scale * input + mask, or -infinity past the input's visible columns.
static vector_t logits(matrix_t input, matrix_t mask, float scale, ulong column) {
  if (column >= input.columns) {
    return -INFINITY;
  }
  const int lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int visible = min(input.columns - column, (ulong)LANES);
  // Each pass must get the same logits, so the compiler is not left to choose whether to fuse.
  return WIDE(vload)(0, lane_numbers) < visible
             ? fma(load(input, 0, column), (vector_t)scale, load(mask, 0, column))
             : -INFINITY;
}

// exp(x - shift). Rounding the difference would cost up to 4e-6 of the result, so that is put back.
static vector_t shifted_exp(vector_t x, float shift) {
  const vector_t difference = x - shift;
  const vector_t power = exp(difference);
  return multiply_add(power, rounding_error(x, -shift, difference), power);
}

// A group takes one row, in three passes: for the maximum, the sum and the output.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void softmax(constant softmax_t* problem,
                                                                       BUFFER_PARAMETERS) {
  local float maxima[ITEMS];
  local float totals[ITEMS];
  const ulong row = get_group_id(0);
  const ulong n = problem->channels;
  const ulong visible = problem->flags & TP_SOFTMAX_CAUSAL
                            ? clamp(add_sat(problem->causal_offset, (long)row + 1), 0L, (long)n)
                            : n;
  const matrix_t input = matrix_from(problem->input, problem->rows, visible, row, 0, BUFFERS);
  const matrix_t mask = matrix_from(problem->mask, problem->rows, visible, row, 0, BUFFERS);
  const matrix_t output = matrix_from(problem->output, problem->rows, n, row, 0, BUFFERS);
  const float scale = problem->scale;
  const ulong first = get_local_id(0) * LANES;

  vector_t largest = -INFINITY;
  for (ulong column = first; column < visible; column += ITEMS * LANES) {
    const vector_t x = logits(input, mask, scale, column);
    largest = x > largest ? x : largest;
  }
  // A finite shift gives a fully masked row a total of 0, and not NaN.
  const float shift = fmax(reduce(largest, false, maxima), -FLT_MAX);

  // Kahan's summation keeps long rows accurate.
  vector_t sum = 0;
  vector_t excess = 0;
  for (ulong column = first; column < visible; column += ITEMS * LANES) {
    const vector_t term = shifted_exp(logits(input, mask, scale, column), shift) - excess;
    const vector_t next = sum + term;
    excess = next - sum - term;
    sum = next;
  }
  const float total = reduce(sum, true, totals);

  const bool logarithm = problem->flags & TP_SOFTMAX_LOG;
  const float divisor = total == 0 && problem->flags & TP_SOFTMAX_ZERO_MASKED_ROWS ? 1 : total;
  const float normalizer = logarithm ? log(divisor) : 1 / divisor;
  for (ulong column = first; column < n; column += ITEMS * LANES) {
    const vector_t x = logits(input, mask, scale, column);
    store(output, 0, column,
          logarithm ? x - shift - normalizer : shifted_exp(x, shift) * normalizer);
  }
}

#endif
