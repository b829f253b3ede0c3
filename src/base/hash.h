// A fast 64-bit hash of contents. It tells different weights apart, and is no defence against
// forgery.
#pragma once

#include "src/base/common.h"

uint64_t tp_hash(uint64_t seed, const void* data, size_t bytes);
