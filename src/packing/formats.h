// A format is one way to pack and multiply some kind of weights: a row of the table in formats.c.
#pragma once

#include "src/packing/input.h"
#include "src/packing/source.h"

struct tp_format {
  enum tp_encoding encoding;
  unsigned forms;  // The input forms that it takes, as bits.
  enum tp_family_id family;

  // Whether it suits this layer, given that the processor has the family. `source` is NULL for
  // weights that are not packed ahead, whose values are unknown. NULL suits every layer.
  bool (*suits)(const struct tp_family* family, const struct tp_layer* layer,
                const struct tp_weights_source* source);

  // Fills the panels of one group, whose values are `values`. `work` has TP_PACKING_BYTES.
  void (*pack)(const struct tp_packed* packed, const struct tp_weights_source* source,
               const struct tp_values* values, char* work);

  const struct tp_input_stager* stager;
};

// In order of preference.
extern const struct tp_format tp_formats[];
extern const size_t tp_format_count;

// Whether input that is staged for one of these serves the other too.
static inline bool tp_stage_alike(const struct tp_layout* a, const struct tp_layout* b) {
  return a->family == b->family && a->format->stager == b->format->stager;
}

// A format, and the instruction set's family that is to multiply it.
struct tp_method {
  const struct tp_format* format;
  const struct tp_family* family;
};

// Takes the first format that suits. The choice fixes the result's bits, so it never depends on the
// batch, the threads or the cost model. `source` is as for suits().
struct tp_method tp_choose_method(const struct tp_layer* layer,
                                  const struct tp_weights_source* source);
