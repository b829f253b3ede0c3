// The state that xnn_initialize() sets up.
#pragma once

#include "xnnpack.h"

enum xnn_status tp_check_initialized(void);
