#include "bench/compare/library.h"

#include <dlfcn.h>
#include <unistd.h>

namespace bench {

// Never closed: a peer's threads may outlive main().
SharedObject::SharedObject(const std::string& path)
    : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND)) {
  if (!handle_) throw std::runtime_error(dlerror());
}

void* SharedObject::find(const char* name) const { return dlsym(handle_, name); }

void* SharedObject::require(const char* name) const {
  void* address = find(name);
  if (!address) throw std::runtime_error(path_ + " does not export " + name);
  return address;
}

void configure_resident_workers(size_t threads) {
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}) {
    setenv(name, std::to_string(threads).c_str(), 1);
  }
  setenv("KMP_BLOCKTIME", "1", 1);             // Milliseconds.
  setenv("GOMP_SPINCOUNT", "30000", 1);        // Pause instructions.
  setenv("OPENBLAS_THREAD_TIMEOUT", "21", 1);  // log2 of clock ticks.
  unsetenv("OPENBLAS_CORETYPE");
  unsetenv("OPENBLAS_L2_SIZE");
}

void wait_for_resident_workers() { usleep(3000); }

}  // namespace bench
