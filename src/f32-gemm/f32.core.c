// f32 input and weights.
#define FAMILY f32
#define NAME f32
#define WEIGHT_TYPE TP_F32
#define UNIT_BYTES 4
#define EVERY_HEIGHT

#include "src/kernel/f32_input.h"
#include "src/kernel/plain_weights.h"
// The hooks must come first.
#include "src/kernel/family.h"
