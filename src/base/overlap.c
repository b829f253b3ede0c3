// An element of `a` lies at a's start plus some multiples of a's strides. Counting from the other
// end, an element of `b` lies at b's last element minus some multiples of b's strides. The two
// meet when the four multiples add up to about the distance from a's start to b's last element,
// so the question is whether such a sum can land in a window of bytes.
#include "src/base/overlap.h"

// Adds from 0 to `most` times `stride` to the sum.
struct term {
  int64_t stride;
  int64_t most;
};

struct sum {
  struct term terms[4];  // By rising stride.
  size_t count;
};

size_t tp_greatest_common_divisor(size_t a, size_t b) {
  while (b != 0) {
    const size_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static void add_term(struct sum* sum, size_t stride, size_t elements) {
  if (stride == 0 || elements == 1) {
    return;
  }
  size_t i = sum->count++;
  for (; i != 0 && sum->terms[i - 1].stride > (int64_t)stride; i--) {
    sum->terms[i] = sum->terms[i - 1];
  }
  sum->terms[i] = (struct term){(int64_t)stride, (int64_t)elements - 1};
}

// Two terms act as one if the smaller stride fills every gap between multiples of the larger, as
// equal strides do. This leaves one or two terms for the usual views, such as tiles of one matrix.
static struct sum merged(const struct sum* sum) {
  struct sum result = {.count = 0};
  for (size_t i = 0; i < sum->count; i++) {
    const struct term term = sum->terms[i];
    struct term* last = result.count != 0 ? &result.terms[result.count - 1] : NULL;
    if (last != NULL && term.stride % last->stride == 0 &&
        term.stride / last->stride <= last->most + 1) {
      last->most += term.stride / last->stride * term.most;
    } else {
      result.terms[result.count++] = term;
    }
  }
  return result;
}

// Whether the first `count` terms can add up to something from `low` to `high`. It tries only
// those multiples of the largest stride that leave the window within reach of the other terms.
// NOLINTNEXTLINE(misc-no-recursion): it is at most four calls deep.
static bool can_land(const struct term* terms, size_t count, int64_t low, int64_t high) {
  if (count == 0 || high < 0) {
    return low <= 0 && high >= 0;
  }
  const struct term largest = terms[count - 1];
  int64_t shortfall = low;
  for (size_t i = 0; i + 1 < count; i++) {
    shortfall -= terms[i].stride * terms[i].most;
  }
  for (int64_t times = shortfall > 0 ? (shortfall - 1) / largest.stride + 1 : 0;
       times <= largest.most && times * largest.stride <= high; times++) {
    if (can_land(terms, count - 1, low - times * largest.stride, high - times * largest.stride)) {
      return true;
    }
  }
  return false;
}

bool tp_elements_overlap(const struct tp_footprint* a, const struct tp_footprint* b) {
  if (a->span == 0 || b->span == 0) {
    return false;
  }
  struct sum sum = {.count = 0};
  add_term(&sum, a->column_stride * a->element_bytes, a->columns);
  add_term(&sum, b->column_stride * b->element_bytes, b->columns);
  add_term(&sum, a->row_stride * a->element_bytes, a->rows);
  add_term(&sum, b->row_stride * b->element_bytes, b->rows);
  sum = merged(&sum);
  const int64_t distance = (intptr_t)(b->start + b->span - b->element_bytes - a->start);
  const int64_t low = distance - (int64_t)a->element_bytes + 1;
  const int64_t high = distance + (int64_t)b->element_bytes - 1;
  // Every sum is a multiple of the strides' common divisor. If the window holds no such multiple,
  // the search would try every row in vain.
  size_t divisor = sum.count != 0 ? (size_t)sum.terms[0].stride : 1;
  for (size_t i = 1; i < sum.count; i++) {
    divisor = tp_greatest_common_divisor((size_t)sum.terms[i].stride, divisor);
  }
  return high - high % (int64_t)divisor >= low && can_land(sum.terms, sum.count, low, high);
}

// Two elements coincide if some i * row_stride equals some j * column_stride, other than at 0.
bool tp_overlaps_itself(const struct tp_matrix* matrix, size_t rows, size_t columns) {
  const size_t row_stride = matrix->row_stride, column_stride = matrix->column_stride;
  if (row_stride == 0 || column_stride == 0) {
    return (rows > 1 && row_stride == 0) || (columns > 1 && column_stride == 0);
  }
  if (rows == 1 || row_stride > (columns - 1) * column_stride) {
    return false;
  }
  const size_t divisor = tp_greatest_common_divisor(row_stride, column_stride);
  return column_stride / divisor < rows && row_stride / divisor < columns;
}
