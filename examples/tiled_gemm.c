// Multiplies two square i32 matrices through the queue, 64 rows to a task, on every device.
//
//   tiled_gemm [SIZE]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilepack_queue.h>
#include <time.h>

enum { TILE_ROWS = 64, WORKERS = 2, REPETITIONS = 10, MAX_SIZE = 8192, MAX_DEVICES = 16 };

struct product {
  size_t size;
  int32_t* a;
  int32_t* b;
  int32_t* c;
  int32_t* expected;
};

struct buffers {
  tp_buffer_t a, b, c;
};

static void check(enum xnn_status status) {
  if (status != xnn_status_success) {
    fprintf(stderr, "tiled_gemm: %s\n", tp_last_error());
    exit(EXIT_FAILURE);
  }
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double time_triple_loop(const struct product* p) {
  const double start = milliseconds();
  for (int repetition = 0; repetition < REPETITIONS; repetition++) {
    memset(p->expected, 0, p->size * p->size * sizeof(int32_t));
    for (size_t i = 0; i < p->size; i++) {
      for (size_t k = 0; k < p->size; k++) {
        for (size_t j = 0; j < p->size; j++) {
          p->expected[i * p->size + j] += p->a[i * p->size + k] * p->b[k * p->size + j];
        }
      }
    }
  }
  return milliseconds() - start;
}

static void submit_tiles(tp_queue_t queue, const struct buffers* buffers, size_t size,
                         bool wait_for_each) {
  for (size_t row = 0; row < size; row += TILE_ROWS) {
    const size_t rows = size - row < TILE_ROWS ? size - row : TILE_ROWS;
    tp_buffer_t a_tile = NULL;
    tp_buffer_t c_tile = NULL;
    check(tp_buffer_slice(buffers->a, row * size, rows * size, &a_tile));
    check(tp_buffer_slice(buffers->c, row * size, rows * size, &c_tile));
    const struct tp_step steps[] = {
        tp_product(tp_row_major(TP_I32, a_tile, size), tp_row_major(TP_I32, buffers->b, size),
                   size),
        tp_store(tp_row_major(TP_I32, c_tile, size)),
    };
    tp_task_t task = NULL;
    check(tp_queue_gemm(queue, rows, size, steps, 2, 0, NULL, 0, &task));
    tp_buffer_release(a_tile);  // The task has references of its own.
    tp_buffer_release(c_tile);
    if (wait_for_each) {
      check(tp_task_wait(task));
    }
    tp_task_release(task);
  }
}

static double time_queue(tp_queue_t queue, const struct buffers* buffers, const struct product* p,
                         bool wait_for_each, int repetitions) {
  const size_t bytes = p->size * p->size * sizeof(int32_t);
  memset(p->c, 0xFF, bytes);
  const double start = milliseconds();
  for (int repetition = 0; repetition < repetitions; repetition++) {
    submit_tiles(queue, buffers, p->size, wait_for_each);
  }
  check(tp_queue_wait_all(queue));
  const double elapsed = milliseconds() - start;
  if (memcmp(p->c, p->expected, bytes) != 0) {
    fprintf(stderr, "tiled_gemm: the result differs from the triple loop's\n");
    exit(EXIT_FAILURE);
  }
  return elapsed;
}

static void run_on(const struct tp_device* device, const struct product* p, double triple_loop) {
  const struct tp_queue_options options = {.device = device, .workers = WORKERS};
  const size_t count = p->size * p->size;
  tp_queue_t queue = NULL;
  struct buffers buffers;
  check(tp_queue_create(&options, &queue));
  check(tp_buffer_create(queue, TP_I32, p->a, count, TP_BUFFER_RESIDENT, &buffers.a));
  check(tp_buffer_create(queue, TP_I32, p->b, count, TP_BUFFER_RESIDENT, &buffers.b));
  check(tp_buffer_create(queue, TP_I32, p->c, count, 0, &buffers.c));

  time_queue(queue, &buffers, p, false, 1);  // Builds the program and moves A and B.
  const double each = time_queue(queue, &buffers, p, true, REPETITIONS);
  const double all = time_queue(queue, &buffers, p, false, REPETITIONS);
  printf("%s: exact\n  triple loop %.2f ms, waiting on each %.2f ms, waiting for all %.2f ms\n",
         device->name, triple_loop, each, all);

  tp_buffer_release(buffers.a);
  tp_buffer_release(buffers.b);
  tp_buffer_release(buffers.c);
  tp_queue_destroy(queue);
}

int main(int argc, char** argv) {
  char* end = NULL;
  const size_t size = argc > 1 ? strtoul(argv[1], &end, 10) : 128;
  if (argc > 2 || (end != NULL && *end != '\0') || size == 0 || size > MAX_SIZE) {
    fprintf(stderr, "usage: tiled_gemm [SIZE], with SIZE from 1 to %d\n", MAX_SIZE);
    return EXIT_FAILURE;
  }
  const size_t count = size * size;
  int32_t* memory = malloc(4 * count * sizeof(int32_t));
  if (memory == NULL) {
    perror("tiled_gemm");
    return EXIT_FAILURE;
  }
  const struct product p = {size, memory, memory + count, memory + 2 * count, memory + 3 * count};
  for (size_t i = 0; i < 2 * count; i++) {  // A and B.
    memory[i] = (int32_t)(random() % 100);
  }

  check(xnn_initialize(NULL));
  printf("%zu x %zu, %d rows to a task, %d workers, %d repetitions\n", size, size, TILE_ROWS,
         WORKERS, REPETITIONS);
  const double triple_loop = time_triple_loop(&p);
  struct tp_device devices[MAX_DEVICES];
  const size_t device_count = tp_list_devices(devices, MAX_DEVICES);
  for (size_t i = 0; i < device_count && i < MAX_DEVICES; i++) {
    run_on(&devices[i], &p, triple_loop);
  }
  free(memory);
  return EXIT_SUCCESS;
}
