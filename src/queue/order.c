// Which task waits for which.
//
// Each storage keeps the regions that unfinished tasks read and write. A new task waits for those
// it conflicts with, and its write then stands in for the regions that it covers. So a submission
// costs a search and one edge per conflict, however many other tasks are in flight.
//
// The write of a failed task stays, so that tasks which read it fail too, whether they were
// submitted before the failure or after. That ends once the caller has been told.
#include <stdlib.h>

#include "src/queue/internal.h"

static struct tp_q_node** set_of(struct tp_q_access* access) {
  return access->writes ? &access->storage->writes : &access->storage->reads;
}

static void track(struct tp_q_access* access) {
  tp_q_insert(set_of(access), &access->elements);
  access->tracked = true;
  access->task->references++;
}

void tp_q_untrack(struct tp_q_access* access) {
  tp_q_remove(set_of(access), &access->elements);
  access->tracked = false;
  tp_task_release(access->task);
}

static bool failure_was_seen(const struct tp_q_access* access) {
  const struct tp_task* task = access->task;
  return task->queue == NULL &&
         (task->failure_seen || task->number <= access->storage->queue->seen_up_to);
}

static void wait_for(struct tp_task* task, struct tp_task* predecessor, bool needs_result) {
  if (predecessor->queue == NULL) {
    if (needs_result && predecessor->status != xnn_status_success) {
      tp_q_fail_after(task, predecessor);
    }
    return;
  }
  struct tp_q_edge* edge = &task->incoming[task->unfinished_predecessors++];
  *edge = (struct tp_q_edge){task, needs_result, predecessor->outgoing};
  predecessor->outgoing = edge;
}

static const struct tp_q_access* newest(const struct tp_q_node* found) {
  const struct tp_q_access* result = NULL;
  for (; found != NULL; found = found->next_found) {
    const struct tp_q_access* access = (const struct tp_q_access*)found;
    result = result == NULL || access->task->number > result->task->number ? access : result;
  }
  return result;
}

static bool waits_for(const struct tp_q_access* later, const struct tp_q_access* earlier) {
  return later->task->number > earlier->task->number &&
         tp_q_overlap(&later->elements.region, &earlier->elements.region);
}

// When layers write a matrix in tiles and read it whole, no write covers a read, and reads would
// pile up. But a read can stand in for an older one that it covers, if a write lies between them.
static void drop_superseded_reads(const struct tp_q_access* output) {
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
      tp_q_untrack(older);
    }
  }
}

// Counts the accesses in `set` that overlap `access`. With `commit`, also waits for them.
static size_t conflicts_in(struct tp_q_node* set, const struct tp_q_access* access, bool commit) {
  size_t count = 0;
  struct tp_q_node* next = tp_q_find(set, &access->elements.region);
  for (; next != NULL; count++) {
    struct tp_q_access* earlier = (struct tp_q_access*)next;
    next = next->next_found;
    if (!commit) {
      continue;
    }
    const bool seen = failure_was_seen(earlier);
    if (!seen) {
      wait_for(access->task, earlier->task, !access->writes);
    }
    if (seen ||
        (access->writes && tp_q_covers(&access->elements.region, &earlier->elements.region))) {
      tp_q_untrack(earlier);
    }
  }
  return count;
}

static size_t conflicts(const struct tp_task* task, bool commit) {
  size_t count = 0;
  for (size_t i = 0; i < task->access_count; i++) {
    const struct tp_q_access* access = &task->accesses[i];
    count += conflicts_in(access->storage->writes, access, commit);
    if (access->writes) {
      count += conflicts_in(access->storage->reads, access, commit);
    }
  }
  return count;
}

enum xnn_status tp_q_order(struct tp_task* task, const tp_task_t* after, size_t after_count) {
  if (task->access_count != 0) {
    drop_superseded_reads(tp_q_output(task));
  }
  const size_t edge_count = after_count + conflicts(task, false);
  if (edge_count != 0) {
    task->incoming = calloc(edge_count, sizeof(struct tp_q_edge));
    if (task->incoming == NULL) {
      return tp_q_refuse_allocation();
    }
    for (size_t i = 0; i < after_count; i++) {
      wait_for(task, after[i], true);
    }
    conflicts(task, true);
  }
  for (size_t i = 0; i < task->access_count; i++) {
    track(&task->accesses[i]);
  }
  return xnn_status_success;
}

struct tp_task* tp_q_unorder(struct tp_task* task) {
  const bool failed = task->status != xnn_status_success;
  for (size_t i = 0; i < task->access_count; i++) {
    struct tp_q_access* access = &task->accesses[i];
    if (access->tracked && !(failed && access->writes)) {
      tp_q_untrack(access);
    }
  }
  free(task->incoming);

  struct tp_task* ready = NULL;
  for (const struct tp_q_edge* edge = task->outgoing; edge != NULL; edge = edge->next) {
    if (failed && edge->needs_result) {
      tp_q_fail_after(edge->successor, task);
    }
    if (--edge->successor->unfinished_predecessors == 0) {
      edge->successor->next_ready = ready;
      ready = edge->successor;
    }
  }
  return ready;
}
