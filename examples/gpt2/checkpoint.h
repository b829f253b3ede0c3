// Named tensors from safetensors files. Such a file holds the length of its header in 8 bytes, a
// JSON header that gives each tensor's type, shape and place, and then the data.
#ifndef GPT2_CHECKPOINT_H_
#define GPT2_CHECKPOINT_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tilepack.h>

// A list of files, which starts as NULL.
struct checkpoint;

// A row-major array inside a checkpoint. Its bytes may have any alignment.
struct tensor {
  enum tp_type type;
  const uint8_t* bytes;
};

// Adds folder/model.safetensors, or the shards that model.safetensors.index.json lists.
bool checkpoint_open(struct checkpoint** checkpoint, const char* folder);

// Adds a file that is already in memory and outlives the checkpoint. `name` is for messages.
bool checkpoint_add(struct checkpoint** checkpoint, const char* name, const uint8_t* bytes,
                    size_t size);

// Also needed after a failure.
void checkpoint_close(struct checkpoint* checkpoint);

// Here and below, the stored name may have "transformer." in front.
bool checkpoint_has(const struct checkpoint* checkpoint, const char* name);

// Finds a tensor of floats whose shape is [rows][columns], or [columns] if `rows` is 0.
bool checkpoint_find(const struct checkpoint* checkpoint, const char* name, size_t rows,
                     size_t columns, struct tensor* tensor);

// Converts `count` elements, from element `first` on.
void tensor_read(struct tensor tensor, size_t first, size_t count, float* output);

#endif  // GPT2_CHECKPOINT_H_
