// An input is a config.json followed by a safetensors file. A model that loads is also run.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "examples/gpt2/sampler.h"
#include "examples/gpt2/session.h"
#include "examples/gpt2/support.h"

enum { DATA_BYTES = 2048 };

static void run_model(const struct config* config, const struct checkpoint* checkpoint,
                      enum weight_type type) {
  struct model model;
  if (model_load(&model, config, checkpoint, type)) {
    struct session session;
    struct sampler sampler = sampler_create(1, 0);
    float* logits = allocate(config->vocabulary, sizeof *logits);
    size_t token = config->start_token;
    bool ok = session_create(&session, &model, config->positions, NULL);
    for (int i = 0; ok && i < 3; i++) {
      ok = session_run(&session, &token, 1, 1, logits) &&
           sampler_choose(&sampler, logits, config->vocabulary, &token);
    }
    session_free(&session);
    free(logits);
  }
  model_free(&model);
}

// Few changes to a header keep its length right, so a bare header gets a length and data here.
static uint8_t* make_file(const uint8_t* bytes, size_t* size) {
  const uint64_t length = *size;
  if (length == 0 || bytes[0] != '{') return memcpy(allocate(length, 1), bytes, length);
  *size += sizeof length + DATA_BYTES;
  uint8_t* file = allocate(*size, 1);
  memcpy(file, &length, sizeof length);
  memcpy(file + sizeof length, bytes, length);
  // Small numbers in every float type, but for some huge ones and NaNs at the end.
  for (size_t i = 0; i < DATA_BYTES; i++) {
    file[sizeof length + length + i] = (uint8_t)(i < DATA_BYTES / 2 ? 0x38 + i % 7 : 0x7F - i % 5);
  }
  return file;
}

int LLVMFuzzerTestOneInput(const uint8_t* input, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t* input, size_t size) {
  if (xnn_initialize(NULL) != xnn_status_success) abort();
  json_error_t error;
  json_t* json = json_loadb((const char*)input, size, JSON_DISABLE_EOF_CHECK, &error);
  if (json == NULL) return 0;
  struct config config;
  const bool configured = config_parse(json, &config);
  json_decref(json);

  size_t file_size = size - error.position;
  uint8_t* file = make_file(input + error.position, &file_size);
  struct checkpoint* checkpoint = NULL;
  if (checkpoint_add(&checkpoint, "file", file, file_size) && configured) {
    run_model(&config, checkpoint, size % WEIGHT_TYPES);
  }
  checkpoint_close(checkpoint);
  free(file);
  return 0;
}
