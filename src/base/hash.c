#include "src/base/hash.h"

#include <string.h>

enum { STREAMS = 8 };

// A bijection of `state` for any `word`. Two rounds, because one would let a flipped
// sign bit be cancelled by a fixed change in the next word.
static uint64_t mix(uint64_t state, uint64_t word) {
  uint64_t x = (state ^ word) * 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 32)) * 0x9E3779B97F4A7C15U;
  return x ^ (x >> 29);
}

TP_INLINE void absorb(uint64_t states[STREAMS], const char* line) {
  TP_UNROLL
  for (size_t stream = 0; stream < STREAMS; stream++) {
    uint64_t word;
    memcpy(&word, line + stream * sizeof(word), sizeof(word));
    states[stream] = mix(states[stream], word);
  }
}

uint64_t tp_hash(uint64_t seed, const void* data, size_t bytes) {
  uint64_t states[STREAMS] = {1, 2, 3, 4, 5, 6, 7, 8};
  char last[sizeof(states)] = {0};
  const size_t whole = tp_round_down(bytes, sizeof(last));
  for (size_t i = 0; i < whole; i += sizeof(last)) {
    absorb(states, (const char*)data + i);
  }
  memcpy(last, (const char*)data + whole, bytes - whole);
  absorb(states, last);
  uint64_t hash = mix(mix(1, seed), bytes);
  TP_UNROLL
  for (size_t stream = 0; stream < STREAMS; stream++) {
    hash = mix(hash, states[stream]);
  }
  return hash;
}
