// What the queue asks of the operating system.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// Starts a thread that leaves the program's signals to the program's own threads.
bool tp_q_start_thread(pthread_t* thread, void* (*run)(void* argument), void* argument);

// For a lock that is often contended but only held briefly. Where it can, a thread spins a little
// before it sleeps on this lock, since sleeping takes longer than a small task does.
void tp_q_init_busy_lock(pthread_mutex_t* lock);

// Is 1 at first, and one more in a forked child than in its parent. An object that records it can
// tell that it was inherited, without the threads that served it.
unsigned tp_q_process_generation(void);

// Between these two calls pthread_cancel() has to wait, so that it cannot leave a lock held or a
// job half done.
int tp_q_defer_cancellation(void);
void tp_q_restore_cancellation(int previous_state);
