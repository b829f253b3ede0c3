#include "src/queue/os.h"

#include <signal.h>
#include <stddef.h>

bool tp_q_start_thread(pthread_t* thread, void* (*run)(void* argument), void* argument) {
  // A thread raises these itself, and blocking one would bypass the program's crash handler.
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++) {
    sigdelset(&blocked, faults[i]);
  }
  // A new thread inherits its creator's mask.
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  const bool started = pthread_create(thread, NULL, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return started;
}

void tp_q_init_busy_lock(pthread_mutex_t* lock) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
#ifdef __GLIBC__
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
#endif
  pthread_mutex_init(lock, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

// Changes only in a new child, which has just one thread.
static unsigned generation = 1;

static void count_fork(void) { generation++; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}

unsigned tp_q_process_generation(void) { return generation; }

int tp_q_defer_cancellation(void) {
  int previous_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_state);
  return previous_state;
}

void tp_q_restore_cancellation(int previous_state) {
  pthread_setcancelstate(previous_state, &previous_state);
}
