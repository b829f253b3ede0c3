// The packed weights that the native back end has made from one resident buffer.
#pragma once

#include "src/queue/task.h"

struct tp_q_packed_cache;

// Returns NULL for lack of memory. `buffer_elements` sets how much the cache may hold.
struct tp_q_packed_cache* tp_q_new_packed_cache(size_t buffer_elements);
void tp_q_delete_packed_cache(struct tp_q_packed_cache* cache);

// Returns the packed form of a product's y, whose elements are `region`, and counts in `packings`
// if it had to be made. Returns NULL if the cache is full or there is no memory.
const struct tp_weights* tp_q_find_or_pack(struct tp_q_packed_cache* cache,
                                           const struct tp_q_gemm* gemm,
                                           const struct tp_step* product,
                                           const struct tp_q_region* region,
                                           atomic_uint_least64_t* packings);

// Frees the weights that were packed from any of `region`. Only a task that writes the region may
// call this, since no task that reads those weights can be running beside it.
void tp_q_drop_packed(struct tp_q_packed_cache* cache, const struct tp_q_region* region);
