// Classifies handwritten digits in f16: fully connected, clamp, fully connected, softmax.
// digits_train.py makes the data file, from images by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0).

#include <fp16.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tilepack.h>
#include <time.h>
#include <xnnpack.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE, BLACK = 16, HIDDEN = 64, CLASSES = 10, IMAGES = 360 };
enum { LAYERS = 3, SHOWN = 6 };

typedef uint16_t f16;

static struct digits_file {
  f16 hidden_weights[HIDDEN][PIXELS];
  f16 hidden_bias[HIDDEN];
  f16 output_weights[CLASSES][HIDDEN];
  f16 output_bias[CLASSES];
  uint8_t images[IMAGES][PIXELS];  // None of them was used in training.
  uint8_t labels[IMAGES];
} data;

static f16 input[IMAGES][PIXELS];
static f16 hidden[IMAGES][HIDDEN];
static f16 probabilities[IMAGES][CLASSES];

static void fail(const char* reason) {
  fprintf(stderr, "digits: %s\n", reason);
  exit(EXIT_FAILURE);
}

static void check(enum xnn_status status) {
  if (status != xnn_status_success) fail(tp_last_error());
}

static void load(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) {
    perror(path);
    exit(EXIT_FAILURE);
  }
  if (fread(&data, sizeof data, 1, file) != 1 || fgetc(file) != EOF) {
    fail("the file is not the size that digits_train.py writes");
  }
  fclose(file);
  for (int i = 0; i < IMAGES; i++) {
    for (int j = 0; j < PIXELS; j++) {
      if (data.images[i][j] > BLACK) fail("the file has a pixel out of range");
      input[i][j] = fp16_ieee_from_fp32_value((float)data.images[i][j] / (float)BLACK);
    }
  }
}

// Create packs the weights, reshape plans for a batch size, and setup names the buffers.
static xnn_operator_t fully_connected(size_t inputs, size_t outputs, const void* weights,
                                      const void* bias, float lowest, const void* from, void* to) {
  xnn_operator_t op;
  check(xnn_create_fully_connected_nc_f16(inputs, outputs, inputs, outputs, weights, bias, lowest,
                                          INFINITY, 0, NULL, &op));
  check(xnn_reshape_fully_connected_nc_f16(op, IMAGES, NULL));
  check(xnn_setup_fully_connected_nc_f16(op, from, to));
  return op;
}

static xnn_operator_t softmax_in_place(size_t channels, void* rows) {
  xnn_operator_t op;
  check(xnn_create_softmax_nc_f16(0, &op));
  check(xnn_reshape_softmax_nc_f16(op, channels, channels, channels, IMAGES, NULL));
  check(xnn_setup_softmax_nc_f16(op, rows, rows));
  return op;
}

static float probability(int image, int digit) {
  return fp16_ieee_to_fp32_value(probabilities[image][digit]);
}

static int prediction(int image) {
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++) {
    if (probability(image, digit) > probability(image, best)) best = digit;
  }
  return best;
}

static void show_first_images(void) {
  for (int y = 0; y < SIDE; y++) {
    for (int i = 0; i < SHOWN; i++) {
      printf("     ");
      for (int x = 0; x < SIDE; x++) putchar("  ..::--==++**##@"[data.images[i][y * SIDE + x]]);
    }
    putchar('\n');
  }
  for (int i = 0; i < SHOWN; i++) {
    printf("    %d: %5.1f%%", prediction(i), 100 * probability(i, prediction(i)));
  }
  printf("\n\n");
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 2) fail("give the path of digits.bin");
  load(argv[1]);

  check(xnn_initialize(NULL));
  const xnn_operator_t layers[LAYERS] = {
      fully_connected(PIXELS, HIDDEN, data.hidden_weights, data.hidden_bias, 0, input, hidden),
      fully_connected(HIDDEN, CLASSES, data.output_weights, data.output_bias, -INFINITY, hidden,
                      probabilities),
      softmax_in_place(CLASSES, probabilities),
  };

  int runs = 0;
  double seconds;
  const double start = now();
  do {
    for (int i = 0; i < LAYERS; i++) check(xnn_run_operator(layers[i], NULL));
    runs++;
    seconds = now() - start;
  } while (seconds < 0.1);

  int correct = 0;
  for (int i = 0; i < IMAGES; i++) correct += prediction(i) == data.labels[i];

  show_first_images();
  printf("accuracy: %d of %d held-out digits (%.1f%%)\n", correct, IMAGES,
         100.0 * correct / (double)IMAGES);
  printf("kernel:   %s\n", tp_operator_kernel(layers[0]));
  printf("speed:    %.0f digits per second on one thread\n", runs * IMAGES / seconds);

  for (int i = 0; i < LAYERS; i++) check(xnn_delete_operator(layers[i]));
  return EXIT_SUCCESS;
}
