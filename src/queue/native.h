// The back end on Tilepack's own CPU kernels.
#pragma once

#include "src/queue/backend.h"

extern const struct tp_q_backend tp_q_native_backend;

struct tp_device tp_q_native_device(void);
