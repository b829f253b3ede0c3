// The order of an iteration where multiply_add() picks a lane of the input, as NEON's does.
// iteration.h includes this for a family that sets HOLDS_INPUT.
#pragma once

// A lane of f16 can only come from the first 16 registers, which gcc may otherwise give to sums.
TP_INLINE void make_room_for_input(size_t sums) {
  if (INPUT_TYPE == TP_F16 && sums > 8) {
    __asm__ volatile("" : : : "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15");
  }
}

// A step is one vector of weights, for one part. This loads a batch of them, from `first` on.
TP_INLINE void take_weights(size_t rows, size_t vectors, weights_t* weights, struct cursor* at,
                            size_t first, size_t steps, const struct tp_strip* strip) {
  FOR_EACH(i, batch_of(rows)) {
    const size_t step = first + i;
    const size_t index = step % (vectors * TIED_ROWS), part = step / (vectors * TIED_ROWS);
    if (step < steps) {
      weights[step % 8] = weights_at(rows, vectors, at, index, part, strip);
    }
    if (step < steps && index + 1 == vectors * TIED_ROWS) {
      leave_part(rows, vectors, at, part);
    }
  }
}

// Holds the input for `k` values, and streams the weights past it. They are loaded one batch early,
// for the sake of cores that run in order.
TP_INLINE void multiply_parts(size_t rows, size_t vectors, accumulators_t sums, struct cursor* at,
                              size_t k, const struct tp_strip* strip) {
  const size_t part_steps = vectors * TIED_ROWS;
  const size_t steps = k / PART_K * part_steps;
  make_room_for_input(rows * vectors);
  weights_t weights[8];
  take_weights(rows, vectors, weights, at, 0, steps, strip);
  vu32 input[MAX_ROWS];
  FOR_EACH(m, rows) {
    input[m] = v_load_low(at->a[m] + at->a_offset, k * tp_type_bytes(INPUT_TYPE));
  }
  if (rows % TIED_ROWS != 0) {  // The row has no partner, and its second part must come first too.
    input[rows] = v_load_low(at->a[rows - 1] + at->a_offset + PART_K, PART_K);
  }
  FOR_EACH(step, steps) {
    const size_t part = step / part_steps, v = step % part_steps / TIED_ROWS;
    if (step % batch_of(rows) == 0) {
      take_weights(rows, vectors, weights, at, step + batch_of(rows), steps, strip);
    }
    FOR_EACH(group, (rows + TIED_ROWS - 1) / TIED_ROWS) {
      const size_t first = group * TIED_ROWS, m = first + step % TIED_ROWS;
      sums[m][v] =
          multiply_add(sums[m][v], weights[step % 8], input[first + part % TIED_ROWS], part);
    }
  }
}
