// Listing the devices of both back ends, and choosing among them.
#pragma once

#include "src/queue/backend.h"

// Opens the fastest device that `options` allow and that works.
enum xnn_status tp_q_open_device(struct tp_q_device* device,
                                 const struct tp_queue_options* options);

void tp_q_close_device(struct tp_q_device* device);
