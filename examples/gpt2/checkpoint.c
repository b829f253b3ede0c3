#include "checkpoint.h"

#include <errno.h>
#include <fp16.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };  // Both are the format's own.

struct checkpoint {
  struct checkpoint* next;
  json_t* header;
  const uint8_t* data;
  void* mapping;  // NULL if the memory is the caller's.
  size_t mapping_size;
};

// Where a header entry's bytes lie in the data.
static bool read_span(json_t* entry, size_t* begin, size_t* end) {
  json_int_t first, last;
  if (json_unpack(entry, "{s[II!]}", "data_offsets", &first, &last) != 0) return false;
  *begin = (size_t)first;
  *end = (size_t)last;
  return 0 <= first && first <= last;
}

static bool check_spans(json_t* header, const char* name, size_t data_size) {
  size_t needed = 0, total = 0;
  bool too_many = false;
  const char* key;
  json_t* entry;
  json_object_foreach(header, key, entry) {
    size_t begin, end;
    if (!read_span(entry, &begin, &end)) {
      return fail("%s is damaged: %s has no valid data_offsets", name, key);
    }
    if (end > needed) needed = end;
    total += end - begin;
    too_many |= total > data_size;
  }
  if (needed > data_size) {
    return fail("%s is truncated: it has %zu of its %zu bytes of data", name, data_size, needed);
  }
  // Otherwise a small file could describe a model of any size.
  return !too_many || fail("%s is damaged: its tensors overlap", name);
}

static bool starts_with(const uint8_t* bytes, size_t size, const char* text) {
  return size >= strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

bool checkpoint_add(struct checkpoint** checkpoint, const char* name, const uint8_t* bytes,
                    size_t size) {
  if (size <= LENGTH_BYTES) return fail("%s is truncated: it has only %zu bytes", name, size);
  if (starts_with(bytes, size, "version https://git-lfs")) {
    return fail("%s is a Git LFS pointer; run `git lfs pull` to get the weights", name);
  }
  uint64_t header_size;
  memcpy(&header_size, bytes, LENGTH_BYTES);  // Little-endian, as is every supported processor.
  const uint8_t* text = bytes + LENGTH_BYTES;
  const size_t rest = size - LENGTH_BYTES;
  if (header_size > MAX_HEADER_BYTES || text[0] != '{') {
    return fail("%s is not a safetensors file", name);
  }
  if (header_size > rest) return fail("%s is truncated: it ends inside its header", name);

  json_error_t error;
  json_t* header = json_loadb((const char*)text, header_size, JSON_REJECT_DUPLICATES, &error);
  if (header == NULL) return fail("%s has a damaged header: %s", name, error.text);
  json_object_del(header, "__metadata__");
  struct checkpoint* file = allocate(1, sizeof *file);
  if (file == NULL) {
    json_decref(header);
    return false;
  }
  *file = (struct checkpoint){.next = *checkpoint, .header = header, .data = text + header_size};
  *checkpoint = file;
  return check_spans(header, name, rest - header_size);
}

// Maps the open `file`, and closes it.
static bool add_file(struct checkpoint** checkpoint, const char* name, int file) {
  struct stat status;
  const size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
  void* mapping = size == 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int reason = errno;
  close(file);
  if (size == 0) return fail("%s is empty", name);
  if (mapping == MAP_FAILED) return fail("cannot read %s: %s", name, strerror(reason));
  if (!checkpoint_add(checkpoint, name, mapping, size)) {
    munmap(mapping, size);
    return false;
  }
  (*checkpoint)->mapping = mapping;
  (*checkpoint)->mapping_size = size;
  return true;
}

static bool add_shards(struct checkpoint** checkpoint, const char* folder, const char* index_name) {
  json_t* index = read_json(folder, index_name);
  if (index == NULL) return false;
  json_t* shards = json_object_get(index, "weight_map");
  bool ok = json_object_size(shards) > 0 || fail("%s lists no tensors", index_name);
  const char* tensor;
  json_t* shard;
  json_object_foreach(shards, tensor, shard) {
    if (!ok || checkpoint_has(*checkpoint, tensor)) continue;
    const char* name = json_string_value(shard);
    if (name == NULL || strchr(name, '/') != NULL) {
      ok = fail("%s names no file of this folder for %s", index_name, tensor);
      continue;
    }
    const int file = open_in(folder, name);
    ok = file >= 0 && add_file(checkpoint, name, file) &&
         (checkpoint_has(*checkpoint, tensor) || fail("%s lacks %s", name, tensor));
  }
  json_decref(index);
  return ok;
}

static bool exists(const char* folder, const char* name) {
  const int file = open_in(folder, name);
  if (file < 0) return errno != ENOENT;
  close(file);
  return true;
}

bool checkpoint_open(struct checkpoint** checkpoint, const char* folder) {
  const char* whole = "model.safetensors";
  const char* index = "model.safetensors.index.json";
  if (!exists(folder, whole)) {
    if (exists(folder, index)) return add_shards(checkpoint, folder, index);
    if (exists(folder, "pytorch_model.bin")) {
      return fail("found pytorch_model.bin but no %s; save_pretrained() writes one", whole);
    }
  }
  const int file = open_in(folder, whole);
  return file >= 0 && add_file(checkpoint, whole, file);
}

void checkpoint_close(struct checkpoint* checkpoint) {
  while (checkpoint != NULL) {
    struct checkpoint* file = checkpoint;
    checkpoint = file->next;
    json_decref(file->header);
    if (file->mapping != NULL) munmap(file->mapping, file->mapping_size);
    free(file);
  }
}

// Returns the header entry and moves `file` to the one that holds it.
static json_t* find_entry(const struct checkpoint** file, const char* name) {
  char prefixed[128];
  snprintf(prefixed, sizeof prefixed, "transformer.%s", name);
  for (; *file != NULL; *file = (*file)->next) {
    json_t* entry = json_object_get((*file)->header, name);
    if (entry == NULL) entry = json_object_get((*file)->header, prefixed);
    if (entry != NULL) return entry;
  }
  return NULL;
}

bool checkpoint_has(const struct checkpoint* checkpoint, const char* name) {
  return find_entry(&checkpoint, name) != NULL;
}

static bool check_shape(const json_t* shape, const char* name, size_t rows, size_t columns) {
  json_t* expected = rows == 0 ? json_pack("[I]", (json_int_t)columns)
                               : json_pack("[II]", (json_int_t)rows, (json_int_t)columns);
  const bool equal = json_equal(shape, expected);
  if (!equal) {
    char found[64] = "", wanted[64] = "";
    json_dumpb(shape, found, sizeof found - 1, JSON_ENCODE_ANY);
    json_dumpb(expected, wanted, sizeof wanted - 1, 0);
    fail("%s has shape %s, but config.json calls for %s", name, found, wanted);
  }
  json_decref(expected);
  return equal;
}

bool checkpoint_find(const struct checkpoint* checkpoint, const char* name, size_t rows,
                     size_t columns, struct tensor* tensor) {
  json_t* entry = find_entry(&checkpoint, name);
  if (entry == NULL) return fail("the checkpoint lacks %s, which this GPT-2 needs", name);
  const char* dtype;
  json_t* shape;
  size_t begin, end;
  if (json_unpack(entry, "{ss so}", "dtype", &dtype, "shape", &shape) != 0 ||
      !read_span(entry, &begin, &end)) {
    return fail("the checkpoint is damaged: %s has no dtype or no shape", name);
  }
  const enum tp_type type = strcmp(dtype, "F32") == 0    ? TP_F32
                            : strcmp(dtype, "F16") == 0  ? TP_F16
                            : strcmp(dtype, "BF16") == 0 ? TP_BF16
                                                         : TP_NONE;
  if (type == TP_NONE) return fail("%s has type %s, not F32, F16 or BF16", name, dtype);
  if (!check_shape(shape, name, rows, columns)) return false;
  const size_t size = (rows == 0 ? 1 : rows) * columns * (type == TP_F32 ? 4 : 2);
  if (end - begin != size) {
    return fail("the checkpoint is damaged: %s has %zu bytes, not %zu", name, end - begin, size);
  }
  *tensor = (struct tensor){type, checkpoint->data + begin};
  return true;
}

void tensor_read(struct tensor tensor, size_t first, size_t count, float* output) {
  if (tensor.type == TP_F32) {
    memcpy(output, tensor.bytes + first * sizeof(float), count * sizeof(float));
    return;
  }
  for (size_t i = 0; i < count; i++) {
    uint16_t bits;
    memcpy(&bits, tensor.bytes + (first + i) * sizeof bits, sizeof bits);
    output[i] = tensor.type == TP_F16 ? fp16_ieee_to_fp32_value(bits)
                                      : fp32_from_bits((uint32_t)bits << 16);
  }
}
