/* Asks Linux about this process's threads, for signals at a later time, and for timed waits.
 * Include it after Python.h. */
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

#ifndef sigev_notify_thread_id /* musl's name for it */
#define sigev_notify_thread_id _sigev_un._tid
#endif

/* Null on musl, and on glibc before 2.30. Being weak, it is found at run time by a wheel that was built without it. */
extern int sem_clockwait(sem_t *, clockid_t, const struct timespec *) __attribute__((weak));

/* Has the kernel kill this process when its parent ends. */
static inline void process_die_with_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Has SIGALRM end this process after that many seconds. Zero cancels it. */
static inline void process_die_after(double seconds)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    struct itimerval timer = {{0, 0}, {(time_t)seconds, (suseconds_t)((seconds - (time_t)seconds) * 1e6)}};
    setitimer(ITIMER_REAL, &timer, NULL);
    signal(SIGALRM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
}

/* Sends a signal to the calling thread after a delay of under a second. On success, `timer` gets the timer's id. */
static inline void signal_timer_start(int *timer, int number, long nanoseconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number};
    event.sigev_notify_thread_id = (pid_t)syscall(SYS_gettid);
    struct itimerspec soon = {.it_value.tv_nsec = nanoseconds};
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, timer) == 0) syscall(SYS_timer_settime, *timer, 0, &soon, NULL);
}

static inline void signal_timer_delete(int timer)
{
    syscall(SYS_timer_delete, timer);
}

/* Waits for a semaphore until a deadline on the monotonic clock. Returns 0, ETIMEDOUT or EINTR. */
static inline int semaphore_wait_until(sem_t *semaphore, const struct timespec *deadline)
{
    if (sem_clockwait) return sem_clockwait(semaphore, CLOCK_MONOTONIC, deadline) ? errno : 0;
    /* The older call goes by the wall clock, which may be set forward meanwhile. */
    for (;;) {
        struct timespec now, wall;
        clock_gettime(CLOCK_MONOTONIC, &now);
        clock_gettime(CLOCK_REALTIME, &wall);
        int64_t left = (int64_t)(deadline->tv_sec - now.tv_sec) * 1000000000 + deadline->tv_nsec - now.tv_nsec;
        if (left <= 0) return sem_trywait(semaphore) ? ETIMEDOUT : 0;
        left += wall.tv_nsec;
        if (sem_timedwait(semaphore, &(struct timespec){wall.tv_sec + left / 1000000000, left % 1000000000}) == 0) return 0;
        if (errno != ETIMEDOUT) return errno;
    }
}

/* Whether the kernel would run the thread if it had a core to spare. */
static inline int thread_is_runnable(unsigned long native_id)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/self/task/%lu/stat", native_id);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text);
    if (fd >= 0) close(fd);
    const char *name_end = size > 2 ? memrchr(text, ')', size - 2) : NULL;
    return name_end && name_end[2] != 'S';
}
