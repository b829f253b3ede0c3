#include "sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <tilepack.h>

#include "support.h"

enum { CANDIDATES = 40 };

struct sampler sampler_create(float temperature, uint32_t seed) {
  // Close seeds would otherwise start with close draws.
  const uint64_t bits = (seed + UINT64_C(1)) * UINT64_C(0x9E3779B97F4A7C15);
  return (struct sampler){temperature,
                          {(uint16_t)(bits >> 16), (uint16_t)(bits >> 32), (uint16_t)(bits >> 48)}};
}

bool sampler_choose(struct sampler* sampler, const float* logits, size_t vocabulary,
                    size_t* token) {
  // An insertion sort, best first. The spare entry catches what falls off the end.
  size_t tokens[CANDIDATES + 1] = {0};
  float best[CANDIDATES + 1];
  size_t count = 0;
  for (size_t i = 0; i < vocabulary; i++) {
    if (!isfinite(logits[i])) return fail("the model gave token %zu a logit of %g", i, logits[i]);
    size_t place = count;
    for (; place > 0 && logits[i] > best[place - 1]; place--) {
      best[place] = best[place - 1];
      tokens[place] = tokens[place - 1];
    }
    best[place] = logits[i];
    tokens[place] = i;
    if (count < CANDIDATES) count++;
  }

  size_t choice = 0;
  if (sampler->temperature >= FLT_EPSILON) {
    float chances[CANDIDATES];
    const struct tp_softmax_problem softmax = {.rows = 1,
                                               .channels = count,
                                               .type = TP_F32,
                                               .input = best,
                                               .input_stride = count,
                                               .output = chances,
                                               .output_stride = count,
                                               .scale = 1 / sampler->temperature};
    if (tp_softmax(&softmax, NULL) != xnn_status_success) return false;
    double draw = erand48(sampler->state);
    while (choice + 1 < count && (draw -= chances[choice]) >= 0) choice++;
  }
  *token = tokens[choice];
  return true;
}
