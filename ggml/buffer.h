// Tilepack's buffers. A quantized tensor that is set whole is packed, into memory of its own. Its
// place in the buffer stays untouched, and so takes no room, until something needs ggml's layout.
#pragma once

#include <stdatomic.h>
#include <tilepack.h>

#include "ggml/interface.h"

// Its device is filled in at registration.
extern struct ggml_backend_buffer_type buffer_type;

bool can_pack(const struct ggml_tensor* tensor);

// The packed form of each of a tensor's ne[2] * ne[3] matrices, or NULL.
struct tp_weights* const* packed_matrices(const struct ggml_tensor* tensor);

// Grows whenever that may have changed for any tensor.
extern atomic_uint packing_changes;

// These make tensor->data valid, for any tensor or view. Writing also ends the packed form's use.
void prepare_to_read(const struct ggml_tensor* tensor);
void prepare_to_write(const struct ggml_tensor* tensor);
