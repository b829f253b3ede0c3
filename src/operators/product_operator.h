// What the operators that multiply matrices share: one job of one product, and its plan.
#pragma once

#include "src/gemm/plan.h"
#include "src/operators/operator.h"
#include "src/operators/packed_weights.h"

// XNNPACK's callers take a workspace size of 0 for a failure where weights arrive at setup.
enum { TP_UNUSED_WORKSPACE_BYTES = 1 };

// No operator uses its workspace, so callers may also leave `workspace_size` out.
static inline void tp_report_workspace(size_t* workspace_size, size_t bytes) {
  if (workspace_size != NULL) {
    *workspace_size = bytes;
  }
}

// Weights or a bias that arrived at setup and lie under the output. Each run copies them aside
// before it writes, as XNNPACK's does by packing them into its workspace.
struct tp_saved_operand {
  const void* original;
  void* copy;  // NULL if the output is elsewhere.
  size_t bytes;
};

struct tp_product_operator {
  struct xnn_operator base;
  struct tp_job job;
  struct tp_plan plan;
  size_t planned_threads;  // Of the pool that the plan is for, or 0 without a plan.
  unsigned planned_costs;
  struct tp_weights weights;  // Unused if they arrive at setup.
  size_t groups;              // Of constant weights.
  size_t input_count;         // How many matrices the input holds, and the weights given at setup.
  size_t weights_count;
  struct tp_saved_operand saved_weights;
  struct tp_saved_operand saved_bias;
};

static inline struct tp_product_operator* tp_as_product(xnn_operator_t op) {
  return (struct tp_product_operator*)op;
}

enum xnn_status tp_run_product_operator(const struct xnn_operator* op, pthreadpool_t pool);
void tp_describe_product_operator(const struct xnn_operator* op, struct tp_plan_info* info);
void tp_release_product_operator(struct xnn_operator* op);

#define TP_PRODUCT_CLASS(name, alias) \
  {name, tp_run_product_operator, tp_describe_product_operator, tp_release_product_operator, alias}

struct tp_product_settings {
  enum tp_type input_type;
  enum tp_type output_type;
  float min;  // The bounds are rounded to f16 for f16 output.
  float max;
  uint32_t flags;
  const struct tp_weights_source* weights;  // Checked, or NULL if they arrive at setup.
  xnn_weights_cache_t cache;
};

enum xnn_status tp_create_product_operator(const struct tp_operator_class* kind,
                                           const struct tp_product_settings* settings,
                                           xnn_operator_t* op_out);

// The end of a reshape: checks the job's sizes, and plans it.
enum xnn_status tp_plan_product_operator(struct tp_product_operator* op, pthreadpool_t pool);

// Whether planning the same job again would give the same plan.
bool tp_has_current_plan(const struct tp_product_operator* op, pthreadpool_t pool);

// The end of a setup: checks the buffers, and points the job at them. `input_name` is the input's
// argument, and `weights` is ignored if they are packed.
enum xnn_status tp_bind_product_operator(struct tp_product_operator* op, const void* input,
                                         const char* input_name, const void* weights, void* output);
