// A function of this example that fails returns false or NULL, and leaves its reason where
// Tilepack leaves its own: in tp_last_error().
#ifndef GPT2_SUPPORT_H_
#define GPT2_SUPPORT_H_

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

// Records the reason and returns false.
__attribute__((format(printf, 1, 2))) bool fail(const char* format, ...);

// Returns memory for free(), aligned to a cache line and not cleared.
void* allocate(size_t count, size_t size);

// Opens folder/name for reading, or returns -1.
int open_in(const char* folder, const char* name);

json_t* read_json(const char* folder, const char* name);

#endif  // GPT2_SUPPORT_H_
