// A program that knows Tilepack only as an outside dependency. It is valid C99 and C++.

#include <math.h>
#include <stdio.h>
#include <tilepack.h>
#include <xnnpack.h>

int main(void) {
  const float weights[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const float bias[2] = {10, 20};
  const float input[3] = {1, 0, -2};
  float output[2] = {0, 0};

  pthreadpool_t pool = pthreadpool_create(2);
  xnn_operator_t op = NULL;
  if (xnn_initialize(NULL) ||
      xnn_create_fully_connected_nc_f32(3, 2, 3, 2, &weights[0][0], bias, -INFINITY, INFINITY, 0,
                                        NULL, &op) ||
      xnn_reshape_fully_connected_nc_f32(op, 1, pool) ||
      xnn_setup_fully_connected_nc_f32(op, input, output) || xnn_run_operator(op, pool)) {
    fprintf(stderr, "client: %s\n", tp_last_error());
    return 1;
  }
  printf("%g %g from %s\n", output[0], output[1], tp_operator_kernel(op));
  xnn_delete_operator(op);
  pthreadpool_destroy(pool);
  return output[0] == 5 && output[1] == 12 ? 0 : 1;
}
