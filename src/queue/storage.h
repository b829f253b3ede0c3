// A storage is the memory behind a buffer and all of its sub-buffers.
#pragma once

#include "src/queue/region.h"
#include "tilepack.h"

enum tp_q_residency {
  TP_Q_STREAMED,     // Each task reads the caller's memory afresh.
  TP_Q_RESIDENT,     // The device keeps a copy until it is invalidated.
  TP_Q_DEVICE_ONLY,  // The caller has no copy, and `data` belongs to the storage.
};

struct tp_q_storage {
  struct tp_q_node addresses;  // Its bytes, as a member of tp_queue.storages.
  enum tp_type type;
  enum tp_q_residency residency;
  char* data;
  size_t count;
  void* backend_state;

  // The queue's lock guards the rest. The storage is freed when both counts reach 0.
  size_t buffer_count;
  size_t access_count;      // By unfinished tasks.
  struct tp_q_node* reads;  // The accesses that a new task may have to wait for.
  struct tp_q_node* writes;
};
