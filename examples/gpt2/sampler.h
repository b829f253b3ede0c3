// Chooses the next token.
#ifndef GPT2_SAMPLER_H_
#define GPT2_SAMPLER_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sampler {
  float temperature;        // 0 always takes the likeliest token.
  unsigned short state[3];  // For erand48().
};

struct sampler sampler_create(float temperature, uint32_t seed);

// Draws from the 40 likeliest tokens.
bool sampler_choose(struct sampler* sampler, const float* logits, size_t vocabulary, size_t* token);

#endif  // GPT2_SAMPLER_H_
