// Packed weights and the place that holds them: their own allocation, or a weights cache.
#pragma once

#include "src/gemm/job.h"
#include "src/packing/weights.h"

struct tp_weights {
  struct tp_layout layout;
  enum tp_input_form form;
  enum tp_type input_type;
  char* data;  // NULL if they are in a cache.
  bool is_in_host_memory;
  xnn_weights_cache_t cache;
  size_t cache_offset;
};

// Packs a checked source. `cache` may be NULL.
enum xnn_status tp_store_weights(struct tp_weights* weights, const struct tp_weights_source* source,
                                 xnn_weights_cache_t cache);

// Tells a product everything about the weights but their address.
void tp_describe_weights(struct tp_product* product, const struct tp_weights* weights);

// Gives a product their address, which a cache knows only once it is finalized.
enum xnn_status tp_locate_weights(struct tp_product* product, const struct tp_weights* weights);
