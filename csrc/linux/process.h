/* Asks Linux about this process's threads, and for signals at a later time. Include it after Python.h. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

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
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    struct itimerspec soon = {.it_value.tv_nsec = nanoseconds};
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, timer) == 0) syscall(SYS_timer_settime, *timer, 0, &soon, NULL);
}

static inline void signal_timer_delete(int timer)
{
    syscall(SYS_timer_delete, timer);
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
