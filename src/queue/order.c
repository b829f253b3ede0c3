// Each storage tracks the regions that unfinished tasks read and write. A new task waits for those
// that it conflicts with. A region that its write covers is then no longer tracked, since whatever
// would wait for that region waits for the new task. So a submission costs a search and one edge
// per conflict, however many other tasks are in flight.
//
// The write of a failed task stays tracked, so that tasks which read it fail too, whether they were
// submitted before the failure or after. That ends once the caller has been told of the failure.
#include "src/queue/order.h"

#include <stdlib.h>

#include "src/queue/error.h"

static struct tp_q_node** set_of(struct tp_q_access* access) {
  return access->writes ? &access->storage->writes : &access->storage->reads;
}

static void track(struct tp_q_access* access) {
  tp_q_insert(set_of(access), &access->elements);
  access->is_tracked = true;
  access->task->references++;
}

static void untrack(struct tp_q_access* access) {
  tp_q_remove(set_of(access), &access->elements);
  access->is_tracked = false;
  tp_task_release(access->task);
}

static void wait_for(struct tp_task* task, struct tp_task* predecessor, bool needs_result) {
  struct tp_q_edge* edge = &task->incoming[task->unfinished_predecessors];
  *edge = (struct tp_q_edge){.successor = task, .needs_result = needs_result};
  if (tp_q_add_edge(predecessor, edge)) {
    task->unfinished_predecessors++;
  } else if (needs_result) {
    tp_q_inherit_failure(task, predecessor);
  }
}

static const struct tp_q_access* newest(const struct tp_q_node* found) {
  const struct tp_q_access* result = NULL;
  for (; found != NULL; found = found->next_found) {
    const struct tp_q_access* access = (const struct tp_q_access*)found;
    result = result == NULL || access->task->number > result->task->number ? access : result;
  }
  return result;
}

// One of the two must be a write.
static bool waits_for(const struct tp_q_access* later, const struct tp_q_access* earlier) {
  return later->task->number > earlier->task->number &&
         tp_q_overlap(&later->elements.region, &earlier->elements.region);
}

// When layers write a matrix in tiles and read it whole, no write covers a read, so tracked reads
// would pile up. But if a read waits for a write that waits for an older read, the older one ends
// first, and need not be tracked where the newer one covers it.
static void untrack_superseded_reads(const struct tp_q_access* output) {
  struct tp_q_node* next = tp_q_find(output->storage->reads, &output->elements.region);
  if (next == NULL) {
    return;
  }
  const struct tp_q_access* read = newest(next);
  const struct tp_q_access* write =
      newest(tp_q_find(output->storage->writes, &output->elements.region));
  while (write != NULL && waits_for(read, write) && next != NULL) {
    struct tp_q_access* older = (struct tp_q_access*)next;
    next = next->next_found;
    if (waits_for(write, older) && tp_q_covers(&read->elements.region, &older->elements.region)) {
      untrack(older);
    }
  }
}

static size_t count_overlapping(struct tp_q_node* set, const struct tp_q_access* access) {
  size_t count = 0;
  for (const struct tp_q_node* found = tp_q_find(set, &access->elements.region); found != NULL;
       found = found->next_found) {
    count++;
  }
  return count;
}

static void wait_for_overlapping(struct tp_q_node* set, const struct tp_q_access* access,
                                 uint64_t reported_up_to) {
  for (struct tp_q_node* next = tp_q_find(set, &access->elements.region); next != NULL;) {
    struct tp_q_access* earlier = (struct tp_q_access*)next;
    next = next->next_found;
    const bool is_reported_failure =
        earlier->task->is_finished &&
        (earlier->task->was_waited_for || earlier->task->number <= reported_up_to);
    if (!is_reported_failure) {
      wait_for(access->task, earlier->task, !access->writes);
    }
    if (is_reported_failure ||
        (access->writes && tp_q_covers(&access->elements.region, &earlier->elements.region))) {
      untrack(earlier);
    }
  }
}

// The tracked reads that conflict with an access: none, unless it writes.
static struct tp_q_node* rival_reads(const struct tp_q_access* access) {
  return access->writes ? access->storage->reads : NULL;
}

enum xnn_status tp_q_add_to_order(struct tp_task* task, const tp_task_t* after, size_t after_count,
                                  uint64_t reported_up_to) {
  struct tp_q_access* const end = task->accesses + task->access_count;
  if (task->access_count != 0) {
    untrack_superseded_reads(tp_q_output(task));
  }
  // The edges are counted first, so that nothing can fail once the task has been linked.
  size_t edge_count = after_count;
  for (const struct tp_q_access* access = task->accesses; access != end; access++) {
    edge_count += count_overlapping(access->storage->writes, access) +
                  count_overlapping(rival_reads(access), access);
  }
  if (edge_count != 0) {
    task->incoming = calloc(edge_count, sizeof(struct tp_q_edge));
    if (task->incoming == NULL) {
      return tp_q_refuse_allocation();
    }
    for (size_t i = 0; i < after_count; i++) {
      wait_for(task, after[i], true);
    }
    for (const struct tp_q_access* access = task->accesses; access != end; access++) {
      wait_for_overlapping(access->storage->writes, access, reported_up_to);
      wait_for_overlapping(rival_reads(access), access, reported_up_to);
    }
  }
  for (struct tp_q_access* access = task->accesses; access != end; access++) {
    track(access);
  }
  return xnn_status_success;
}

void tp_q_remove_from_order(struct tp_task* task) {
  for (size_t i = 0; i < task->access_count; i++) {
    struct tp_q_access* access = &task->accesses[i];
    const bool is_failed_write = access->writes && task->status != xnn_status_success;
    if (access->is_tracked && !is_failed_write) {
      untrack(access);
    }
  }
  free(task->incoming);
}

void tp_q_forget_failed_writes(struct tp_q_storage* storage) {
  while (storage->writes != NULL) {
    untrack((struct tp_q_access*)storage->writes);
  }
}
