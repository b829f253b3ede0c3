// What a kernel costs on a core, worked out from its tile and its family's description.
#include <math.h>

#include "src/gemm/costs_figures.h"

// The vector instructions that a tile needs for one part of k.
struct instructions {
  float sums;  // The vectors that they add to.
  float multiplies;
  float others;  // Additions, shifts and conversions.
  float loads;
};

static bool multiplies_integers(const struct tp_family* family) {
  return !tp_type_in(family->input_type, TP_FLOAT_TYPES | TP_TYPE_BIT(TP_F64));
}

// Without VNNI, x86 multiplies integers with one instruction and adds them with another.
static bool adds_products_apart(const struct tp_family* family) {
#ifdef __x86_64__
  return multiplies_integers(family) &&
         (family->isa == tp_isa_avx2 || family->isa == tp_isa_avx512);
#else
  (void)family;
  return false;
#endif
}

// For each vector of weights: one instruction each time that their width doubles, and one more to
// turn integers into floats.
static float unpacking_instructions(const struct tp_family* family) {
  const size_t bits = tp_type_bits(family->weight_type);
  float count = bits <= 8 && !multiplies_integers(family) ? 1 : 0;
  for (size_t width = bits; width < tp_type_bits(family->input_type); width *= 2) {
    count++;
  }
  return count;
}

// For each vector of sums and each part: its share of converting and scaling a block's sum.
static float scaling_instructions(const struct tp_family* family) {
  const size_t block_size = family->block_size != 0 ? family->block_size : XNN_MIN_BLOCKSIZE;
  const float per_block = family->scaling == tp_weight_and_input_scales ? 3 : 2;
  return family->scaling != tp_no_blocks ? per_block * family->part_k / (float)block_size : 0;
}

// A tile that unpacks its weights ahead counts like any other. That is right for a few rows, and
// for many it still makes the tallest tile the main one.
static struct instructions count_instructions(const struct tp_family* family,
                                              const struct tp_kernel* kernel) {
  const size_t columns_per_vector = family->has_lanes_along_k ? 1 : tp_columns_in_loop(family);
  const float vectors = (float)kernel->columns / (float)columns_per_vector;
  const float sums = vectors * (float)tp_align(kernel->rows, family->pairs_rows ? 2 : 1);
  // x86 loads each row's input once for a part, and NEON once for a whole iteration.
#ifdef __aarch64__
  const float loads_per_row = (float)family->part_k / family->loop_k;
#else
  const float loads_per_row = 1;
#endif
  struct instructions count = {.sums = sums,
                               .multiplies = sums,
                               .others = vectors * unpacking_instructions(family) +
                                         sums * scaling_instructions(family) +
                                         (adds_products_apart(family) ? sums : 0),
                               .loads = vectors + kernel->rows * loads_per_row};
  // short_sums.h looks each weight up, and widens an iteration's sums with one more multiply.
  if (adds_products_apart(family) && family->input_type == TP_U8) {
    count.multiplies += sums * family->part_k / family->loop_k;
    count.others += 1.5F * vectors;
    count.loads = vectors + sums;
  }
  // The identity trades a product for two additions, and loads the input for each two vectors.
  if (kernel->identity_parts != 0) {
    const float trades = sums / kernel->identity_parts;
    count.multiplies -= trades;
    count.others += trades * (adds_products_apart(family) ? 1 : 2);
    count.loads = vectors + kernel->rows * vectors / 2;
  }
  return count;
}

// The cycles from one multiply-add to the next into the same sum.
static float latency_of(const struct tp_core* core, const struct tp_family* family, float sums) {
  // See multiply_in_turns() in src/kernel/broadcast.h.
  const bool takes_turns = family->sum_type == TP_I32 && tp_has_512_bits(family) && sums <= 2;
  if (adds_products_apart(family) || takes_turns) {
    return 1;
  }
  return multiplies_integers(family) ? core->integer_latency : core->float_latency;
}

// A little more than the largest, and the more so the closer the others come to it. A loop that is
// near two limits at once reaches neither, which is why 7 rows run faster as 4 + 3 than as 5 + 2.
static float soft_maximum(float a, float b, float c) {
  return sqrtf(sqrtf(a * a * a * a + b * b * b * b + c * c * c * c));
}

// With an addition for each multiplication, some additions land in a multiplier's pipe and hold it
// up. Of 4 instructions a cycle, Zen 3 then starts 3.2, or 3.55 with the identity.
static float crowding(const struct tp_core* core, const struct tp_family* family,
                      const struct tp_kernel* kernel) {
  if (core->adders == 0 || !adds_products_apart(family)) {
    return 1;
  }
  return 4 / (kernel->identity_parts != 0 ? 3.55F : 3.2F);
}

struct tp_kernel_cost tp_derive_cost(const struct tp_core* core, const struct tp_family* family,
                                     const struct tp_kernel* kernel) {
  const struct instructions count = count_instructions(family, kernel);
  const float passes = core->halves_512_bits && tp_has_512_bits(family) ? 2 : 1;
  const float arithmetic =
      crowding(core, family, kernel) *
      fmaxf(count.multiplies / core->multipliers,
            (count.multiplies + count.others) / (float)(core->multipliers + core->adders));
  const float cycles = soft_maximum(passes * arithmetic, passes * count.loads / core->loaders,
                                    latency_of(core, family, count.sums));
  // Around its loop, a tile starts, finishes and stores each vector of sums.
  const float cycles_around =
      10 + (multiplies_integers(family) ? 4.5F : 3) * passes * count.sums / core->multipliers;
  return (struct tp_kernel_cost){cycles / family->part_k / core->gigahertz,
                                 cycles_around / core->gigahertz};
}
