// The elements that a matrix occupies, and sets of such regions that can be searched for overlap.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The elements start + i * pitch + j * step, for i < runs and j < length. A run is a row or a
// column of a matrix, whichever lies closer together. A range, which has no gaps, is one run with
// pitch 0.
struct tp_q_region {
  size_t start;
  size_t end;  // One past the last element, or SIZE_MAX if that overflows.
  size_t runs;
  size_t pitch;
  size_t length;
  size_t step;
};

struct tp_q_region tp_q_range(size_t start, size_t length);

// The matrix must not be empty.
struct tp_q_region tp_q_matrix_region(size_t start, size_t rows, size_t row_stride, size_t columns,
                                      size_t column_stride);

// Whether two regions share an element. This is exact for ranges and for tiles of one array. For
// other regions it may say true wrongly, which only orders two tasks without need.
bool tp_q_overlap(const struct tp_q_region* a, const struct tp_q_region* b);

// Whether `outer` has every element of `inner`. This is exact in the same cases, and in others may
// say false wrongly.
bool tp_q_covers(const struct tp_q_region* outer, const struct tp_q_region* inner);

// A member of a set. It is the first field of the struct that it stands for, so a pointer to it can
// be cast to that struct. A set is a pointer to the root of an interval tree, or NULL when empty.
struct tp_q_node {
  struct tp_q_region region;
  struct tp_q_node* child[2];
  size_t subtree_end;
  struct tp_q_node* next_found;
};

void tp_q_insert(struct tp_q_node** set, struct tp_q_node* node);
void tp_q_remove(struct tp_q_node** set, struct tp_q_node* node);

// The members that overlap `region`, chained by next_found until the set is searched again.
struct tp_q_node* tp_q_find(struct tp_q_node* set, const struct tp_q_region* region);
