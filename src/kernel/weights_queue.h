// For the skeletons that hold an iteration's input in registers and stream the weights past it.
// Weights are loaded a little before their turn, for the sake of cores that run in order.
#pragma once

#include "src/kernel/cursor.h"

enum { QUEUE_LENGTH = 8 };

// An iteration's vectors of weights are numbered in the order of their use: part after part.
struct weights_queue {
  vu32 vectors[QUEUE_LENGTH];
  size_t per_part;
  size_t count;
};

// The vectors that are loaded together. Tiles of one or two rows have too few multiply-adds to hide
// the widening of f16 behind, so they overlap several widenings instead.
TP_INLINE size_t batch_of(struct shape shape) {
  return family.input_type == TP_F32 && family.weight_type == TP_F16 && shape.rows <= 2 ? 4 : 1;
}

TP_INLINE void load_batch(struct shape shape, struct weights_queue* queue, struct cursor* at,
                          size_t first, const struct tp_strip* strip) {
  FOR_EACH(i, tp_min(batch_of(shape), queue->count - tp_min(first, queue->count))) {
    const size_t index = (first + i) % queue->per_part, part = (first + i) / queue->per_part;
    vu32 weights = weights_at(shape, at, index, part, strip);
    if (batch_of(shape) == 1) {
      KEEP_IN_ORDER(weights);
    }
    queue->vectors[(first + i) % QUEUE_LENGTH] = weights;
    if (index + 1 == queue->per_part) {
      leave_part(shape, at, part);
      // Otherwise compilers work out every packed row's address in advance, each in a register.
      FOR_EACH(p, ends_unit(part) && batch_of(shape) == 1 ? panels_of(shape) : 0) {
        FORGET(at->w[p]);
      }
    }
  }
}

TP_INLINE void open_queue(struct shape shape, struct weights_queue* queue, struct cursor* at,
                          size_t k, const struct tp_strip* strip) {
  queue->per_part = shape.vectors * loads_per_panel() / panel_vectors();
  queue->count = k / family.part_k * queue->per_part;
  load_batch(shape, queue, at, 0, strip);
}

// Vectors must be taken in order.
TP_INLINE vu32 take_weights(struct shape shape, struct weights_queue* queue, struct cursor* at,
                            size_t number, const struct tp_strip* strip) {
  if (number % batch_of(shape) == 0) {
    load_batch(shape, queue, at, number + batch_of(shape), strip);
  }
  return queue->vectors[number % QUEUE_LENGTH];
}
