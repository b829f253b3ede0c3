// /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says
// where the hierarchies are mounted. A quota on any group above ours binds as well.
#include "src/base/quota.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/os.h"

enum version { VERSION_1, VERSION_2, VERSIONS };

struct search {
  char groups[VERSIONS][TP_MAX_LINE];
  size_t cores;
};

static void visit_file(const char* folder, const char* name, void (*visit)(void*, const char*),
                       void* context) {
  char path[TP_MAX_LINE];
  if (snprintf(path, sizeof(path), "%s/%s", folder, name) < (int)sizeof(path)) {
    tp_os_visit_lines(path, visit, context);
  }
}

// Whether "cpu" is in a list with commas, which ends at a colon or with the text.
static bool lists_cpu(const char* list) {
  for (;; list++) {
    const size_t length = strcspn(list, ",:");
    if (length == 3 && strncmp(list, "cpu", 3) == 0) {
      return true;
    }
    list += length;
    if (*list != ',') {
      return false;
    }
  }
}

// A line is "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2.
static void note_group(void* context, const char* line) {
  struct search* search = context;
  const char* controllers = strchr(line, ':');
  const char* group = controllers != NULL ? strchr(++controllers, ':') : NULL;
  if (group != NULL && (group == controllers || lists_cpu(controllers))) {
    (void)snprintf(search->groups[group == controllers ? VERSION_2 : VERSION_1], TP_MAX_LINE, "%s",
                   group + 1);
  }
}

// "max" reads as 0.
static void read_two_numbers(void* context, const char* line) {
  long long* numbers = context;
  char* rest = NULL;
  numbers[0] = strtoll(line, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

// Rounds down, because a thread that has only part of a core holds the others up.
static size_t quota_of_group(const char* folder, enum version version) {
  long long numbers[3] = {0};
  if (version == VERSION_2) {
    visit_file(folder, "cpu.max", read_two_numbers, numbers);
  } else {
    visit_file(folder, "cpu.cfs_quota_us", read_two_numbers, numbers);
    visit_file(folder, "cpu.cfs_period_us", read_two_numbers, numbers + 1);
  }
  const long long quota = numbers[0], period = numbers[1];
  return quota > 0 && period > 0 ? tp_max((size_t)(quota / period), 1) : SIZE_MAX;
}

static const char* skip_fields(const char* text, size_t count) {
  for (; count != 0; count--) {
    text += strcspn(text, " ");
    text += *text == ' ';
  }
  return text;
}

// A mount shows the groups under its `root`, which in a container is often the container's own.
static const char* below_root(const char* group, const char* root) {
  const size_t length = root[1] == ' ' ? 0 : strcspn(root, " ");
  return strncmp(group, root, length) == 0 && group[length] == '/' ? group + length : "";
}

// A line is "37 36 0:33 ROOT FOLDER rw,relatime shared:9 - TYPE SOURCE OPTIONS".
static void search_mount(void* context, const char* line) {
  struct search* search = context;
  const char* dash = strstr(line, " - cgroup");
  if (dash == NULL) {
    return;
  }
  const char* type = skip_fields(dash, 2);
  const enum version version = strncmp(type, "cgroup2 ", 8) == 0 ? VERSION_2 : VERSION_1;
  if (version == VERSION_1 && !lists_cpu(skip_fields(type, 2))) {
    return;
  }
  const char *root = skip_fields(line, 3), *top = skip_fields(line, 4);
  const size_t top_length = strcspn(top, " ");
  char folder[TP_MAX_LINE];
  (void)snprintf(folder, sizeof(folder), "%.*s%s/", (int)top_length, top,
                 below_root(search->groups[version], root));
  for (char* slash; (slash = strrchr(folder + top_length, '/')) != NULL;) {
    *slash = '\0';
    search->cores = tp_min(search->cores, quota_of_group(folder, version));
  }
}

size_t tp_read_quota(const char* process) {
  struct search search = {.cores = SIZE_MAX};
  visit_file(process, "cgroup", note_group, &search);
  visit_file(process, "mountinfo", search_mount, &search);
  return search.cores;
}
