#include "src/queue/region.h"

#include <stdint.h>

// base + (count - 1) * stride, or SIZE_MAX if that overflows.
static size_t advance(size_t base, size_t count, size_t stride) {
  size_t result = 0;
  if (__builtin_mul_overflow(count - 1, stride, &result) ||
      __builtin_add_overflow(base, result, &result)) {
    return SIZE_MAX;
  }
  return result;
}

struct tp_q_region tp_q_range(size_t start, size_t length) {
  return (struct tp_q_region){
      .start = start, .end = start + length, .runs = 1, .length = length, .step = 1};
}

struct tp_q_region tp_q_matrix_region(size_t start, size_t rows, size_t row_stride, size_t columns,
                                      size_t column_stride) {
  const size_t end = advance(advance(start + 1, rows, row_stride), columns, column_stride);
  const bool one_row = rows == 1 || row_stride == 0;
  const bool one_column = columns == 1 || column_stride == 0;
  struct tp_q_region region = {start, end, rows, row_stride, columns, column_stride};
  if (one_row && one_column) {
    return tp_q_range(start, 1);
  }
  if (one_column) {
    region = (struct tp_q_region){start, end, rows, row_stride, 1, 1};
  } else if (one_row) {
    region = (struct tp_q_region){start, end, columns, column_stride, 1, 1};
  } else if (row_stride < column_stride) {
    region = (struct tp_q_region){start, end, columns, column_stride, rows, row_stride};
  }
  const bool has_gaps = region.step > 1 || region.pitch > region.length;
  return has_gaps ? region : tp_q_range(start, end - start);
}

// From the first element of a run to one past its last.
static size_t run_width(const struct tp_q_region* region) {
  return (region->length - 1) * region->step + 1;
}

static size_t greatest_common_divisor(size_t a, size_t b) {
  while (b != 0) {
    const size_t remainder = a % b;
    a = b;
    b = remainder;
  }
  return a;
}

bool tp_q_overlap(const struct tp_q_region* a, const struct tp_q_region* b) {
  if (a->end <= b->start || b->end <= a->start) {
    return false;
  }
  // Think of memory as rows of `width` elements. Every run of a region then starts in the same
  // column, so regions that share no column share no element.
  const size_t width = greatest_common_divisor(a->pitch, b->pitch);
  if (width == 0) {
    return true;
  }
  const size_t b_column = (b->start % width + width - a->start % width) % width;
  return b_column < run_width(a) || b_column + run_width(b) > width;
}

bool tp_q_covers(const struct tp_q_region* outer, const struct tp_q_region* inner) {
  if (inner->start < outer->start || inner->end > outer->end) {
    return false;
  }
  if (outer->step > 1) {
    return inner->start == outer->start && inner->pitch == outer->pitch &&
           inner->step == outer->step && inner->length <= outer->length &&
           inner->runs <= outer->runs;
  }
  return outer->pitch == 0 ||
         (inner->pitch % outer->pitch == 0 &&
          (inner->start - outer->start) % outer->pitch + run_width(inner) <= outer->length);
}

// The tree is a treap: ordered by start, and kept shallow by a heap order on hashed addresses.
// Recursion is therefore logarithmic in depth.
// NOLINTBEGIN(misc-no-recursion)

static uint64_t priority(const struct tp_q_node* node) {
  const uint64_t multiplier = 0x9E3779B97F4A7C15U;
  const uint64_t hash = (uintptr_t)node * multiplier;
  return (hash ^ (hash >> 32)) * multiplier;
}

// Which child of `parent` leads to `node`.
static int side_of(const struct tp_q_node* parent, const struct tp_q_node* node) {
  if (node->region.start != parent->region.start) {
    return node->region.start > parent->region.start;
  }
  return (uintptr_t)node > (uintptr_t)parent;
}

static void update_end(struct tp_q_node* node) {
  node->subtree_end = node->region.end;
  for (int side = 0; side < 2; side++) {
    if (node->child[side] != NULL && node->child[side]->subtree_end > node->subtree_end) {
      node->subtree_end = node->child[side]->subtree_end;
    }
  }
}

static void raise_child(struct tp_q_node** set, int side) {
  struct tp_q_node* parent = *set;
  struct tp_q_node* child = parent->child[side];
  parent->child[side] = child->child[!side];
  child->child[!side] = parent;
  update_end(parent);
  *set = child;
}

void tp_q_insert(struct tp_q_node** set, struct tp_q_node* node) {
  struct tp_q_node* root = *set;
  if (root == NULL) {
    node->child[0] = node->child[1] = NULL;
    *set = node;
  } else {
    const int side = side_of(root, node);
    tp_q_insert(&root->child[side], node);
    if (priority(root->child[side]) > priority(root)) {
      raise_child(set, side);
    }
  }
  update_end(*set);
}

void tp_q_remove(struct tp_q_node** set, struct tp_q_node* node) {
  if (*set == node) {
    if (node->child[0] == NULL || node->child[1] == NULL) {
      *set = node->child[node->child[0] == NULL];
      return;
    }
    raise_child(set, priority(node->child[1]) > priority(node->child[0]));
  }
  tp_q_remove(&(*set)->child[side_of(*set, node)], node);
  update_end(*set);
}

static struct tp_q_node* collect(struct tp_q_node* node, const struct tp_q_region* region,
                                 struct tp_q_node* found) {
  for (; node != NULL && node->subtree_end > region->start; node = node->child[1]) {
    found = collect(node->child[0], region, found);
    if (node->region.start >= region->end) {
      break;
    }
    if (tp_q_overlap(&node->region, region)) {
      node->next_found = found;
      found = node;
    }
  }
  return found;
}

// NOLINTEND(misc-no-recursion)

struct tp_q_node* tp_q_find(struct tp_q_node* set, const struct tp_q_region* region) {
  return collect(set, region, NULL);
}
