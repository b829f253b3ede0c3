// A mirror is a storage's copy on the device. The device's lock guards it while tasks can use it.
#pragma once

#include "src/queue/opencl/batch.h"

bool tp_cl_attach_mirror(struct tp_q_storage* storage);
void tp_cl_detach_mirror(struct tp_q_storage* storage);

// NULL until tp_cl_bring_to_device() has succeeded.
cl_mem tp_cl_memory_of(const struct tp_q_storage* storage);

// Allocates the mirror at first use, and enqueues the uploads that the access needs.
bool tp_cl_bring_to_device(struct tp_cl_batch* batch, const struct tp_q_access* access);

// Enqueues a copy of the accessed elements to the caller's memory, if the storage has any.
void tp_cl_bring_to_host(struct tp_cl_batch* batch, const struct tp_q_access* access);

// Has a resident storage upload `region` again before its next use. Fails for lack of memory.
bool tp_cl_mark_stale(struct tp_q_storage* storage, struct tp_q_region region);
