/* Declares a thread's own variable so that a signal handler may read it. glibc needs the initial-exec model for that,
 * which is also the fastest. musl refuses to load a module that has it, and allocates every model ahead of time. */
#include <features.h>

#ifdef __GLIBC__
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#else
#define THREAD_LOCAL __thread
#endif
