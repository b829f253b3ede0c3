#include "src/queue/opencl/batch.h"

bool tp_cl_wait(struct tp_cl_batch* batch) {
  if (batch->count != 0) {
    // Commands run in order, so waiting for the last one first means sleeping only once.
    clWaitForEvents(1, &batch->events[batch->count - 1]);
  }
  for (size_t i = 0; i < batch->count; i++) {
    const cl_int waited = clWaitForEvents(1, &batch->events[i]);
    cl_int state = CL_COMPLETE;
    clGetEventInfo(batch->events[i], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state,
                   NULL);
    tp_cl_succeeded(batch->task, batch->actions[i], state < 0 ? state : waited);
    clReleaseEvent(batch->events[i]);
  }
  batch->count = 0;
  return batch->task->status == xnn_status_success;
}

bool tp_cl_enqueued(struct tp_cl_batch* batch, const char* action, cl_int code) {
  if (!tp_cl_succeeded(batch->task, action, code)) {
    return false;
  }
  batch->actions[batch->count++] = action;
  return batch->count < TP_CL_MAX_EVENTS || tp_cl_wait(batch);
}
