// The share of processor time that Linux's control groups (cgroups) give this process.
#pragma once

#include "src/base/common.h"

// How many cores the tightest quota keeps busy: at least 1, or SIZE_MAX if there is no quota.
// `process` is the folder /proc/self, or a stand-in for it.
size_t tp_read_quota(const char* process);
