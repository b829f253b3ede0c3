// Checks the arithmetic of a Tilepack that was built in a project with -ffast-math.

#include <math.h>
#include <stdio.h>
#include <tilepack.h>

int main(void) {
  float row[] = {0, 1, -INFINITY, 2};
  const float expected[] = {0.09003057F, 0.24472847F, 0, 0.66524096F};
  const struct tp_softmax_problem problem = {.rows = 1,
                                             .channels = 4,
                                             .type = TP_F32,
                                             .input = row,
                                             .input_stride = 4,
                                             .output = row,
                                             .output_stride = 4};
  bool is_right = !xnn_initialize(NULL) && !tp_softmax(&problem, NULL);
  for (int i = 0; i < 4; i++) {
    is_right &= fabsf(row[i] - expected[i]) <= 2e-6F * expected[i];
  }
  const volatile float denormal = 0x1p-140F;
  const bool keeps_denormals = denormal * 0x1p100F > 0;
  printf("softmax is %s, and the program's denormals are %s\n", is_right ? "right" : "WRONG",
         keeps_denormals ? "kept" : "FLUSHED");
  return is_right && keeps_denormals ? 0 : 1;
}
