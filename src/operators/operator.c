#include "src/operators/operator.h"

#include <string.h>

#include "src/base/error.h"
#include "src/base/memory.h"
#include "src/operators/library.h"

enum xnn_status tp_operator_create(const struct tp_operator_class* kind, size_t bytes,
                                   uint32_t flags, xnn_operator_t* op_out) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(op_out, "op_out"));
  struct xnn_operator* op = tp_allocate(bytes, kind->name);
  if (op == NULL) {
    return xnn_status_out_of_memory;
  }
  memset(op, 0, bytes);
  op->kind = kind;
  op->flags = flags;
  *op_out = op;
  return xnn_status_success;
}

static enum xnn_status check_kind(xnn_operator_t op, const struct tp_operator_class* kind) {
  TP_TRY(tp_check_pointer(op, "op"));
  if (op->kind != kind && op->kind->also_accepted_as != kind) {
    return TP_FAIL(invalid_parameter, "op is a %s operator, not %s", op->kind->name, kind->name);
  }
  return xnn_status_success;
}

static enum xnn_status check_reshaped(xnn_operator_t op) {
  if (op->state == tp_state_created) {
    return TP_FAIL(invalid_state, "the %s operator needs a successful reshape first",
                   op->kind->name);
  }
  return xnn_status_success;
}

enum xnn_status tp_operator_begin_reshape(xnn_operator_t op, const struct tp_operator_class* kind) {
  TP_TRY(check_kind(op, kind));
  op->state = tp_state_created;
  return xnn_status_success;
}

enum xnn_status tp_operator_begin_setup(xnn_operator_t op, const struct tp_operator_class* kind) {
  TP_TRY(check_kind(op, kind));
  TP_TRY(check_reshaped(op));
  op->state = tp_state_reshaped;
  return xnn_status_success;
}

enum xnn_status xnn_run_operator(xnn_operator_t op, pthreadpool_t threadpool) {
  TP_TRY(tp_check_pointer(op, "op"));
  if (op->state != tp_state_ready) {
    TP_TRY(check_reshaped(op));
    return TP_FAIL(invalid_state, "the %s operator needs a successful setup since its last reshape",
                   op->kind->name);
  }
  return op->kind->run(op, threadpool);
}

enum xnn_status xnn_delete_operator(xnn_operator_t op) {
  TP_TRY(tp_check_initialized());
  TP_TRY(tp_check_pointer(op, "op"));
  if (op->kind->release != NULL) {
    op->kind->release(op);
  }
  tp_free(op);
  return xnn_status_success;
}

enum xnn_status tp_operator_plan(xnn_operator_t op, struct tp_plan_info* info_out) {
  TP_TRY(tp_check_pointer(op, "op"));
  TP_TRY(tp_check_pointer(info_out, "info_out"));
  TP_TRY(check_reshaped(op));
  op->kind->describe(op, info_out);
  return xnn_status_success;
}

const char* tp_operator_kernel(xnn_operator_t op) {
  struct tp_plan_info info;
  return tp_operator_plan(op, &info) == xnn_status_success ? info.kernel : NULL;
}
