#include "src/gemm/plain_weights.h"

#include "src/registry/registry.h"

// One tile's. Transposing the weights for two tiles takes longer than packing them once.
enum { MAX_TRANSPOSING_ROWS = 4 };

// Both families give the same bits, so this choice alone may depend on the batch.
static const struct tp_family* transposing_or(const struct tp_family* usual,
                                              const struct tp_job* job,
                                              const struct tp_product* product, size_t k) {
  const struct tp_family* transposing = tp_kernels.families[tp_family_f32_transposing];
  const bool suits = usual->id == tp_family_f32 && product->b.row_stride == 1 &&
                     tp_reads_in_place(transposing, &product->a, k) &&
                     job->m <= MAX_TRANSPOSING_ROWS && job->n >= transposing->vector_columns &&
                     k >= 4;
  return suits ? transposing : usual;
}

void tp_describe_plain_weights(const struct tp_job* job, struct tp_product* product, size_t k) {
  const struct tp_layer layer =
      tp_plain_layer(k, job->n, product->a.type, product->b.type, job->flags);
  const struct tp_method method = tp_choose_method(&layer, NULL);
  product->layout = (struct tp_layout){.format = method.format,
                                       .family = transposing_or(method.family, job, product, k),
                                       .k = k,
                                       .n = job->n,
                                       .block_size = method.family->block_size};
}
