/* Stands in for the C library's clocks and entropy, and reports the calls that cannot be replayed. */
#include "linux/libc_calls.h"

#include <dlfcn.h>
#include <netdb.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>

/* On a library's own threads, the clock serves its scheduling, and is read too often to log. */
static int is_programs(void *caller) { return in_program() && is_served(caller); }

/* Clocks. The monotonic ones stay real, because a library times its waits for its own threads by them. */

static int time_for(void *caller, clockid_t clock, struct timespec *now)
{
    long ns;
    if ((clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE) || !is_programs(caller) || !ask(&ns, caller, "time", "()"))
        return clock_gettime(clock, now);
    *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    return 0;
}

static int our_clock_gettime(clockid_t clock, struct timespec *now) { return time_for(CALLER, clock, now); }
static int our_timespec_get(struct timespec *now, int base) { return base == TIME_UTC ? time_for(CALLER, CLOCK_REALTIME, now), base : timespec_get(now, base); }

static int our_gettimeofday(struct timeval *out, void *zone)
{
    struct timespec now;
    if (zone) gettimeofday(&(struct timeval){0}, zone);
    time_for(CALLER, CLOCK_REALTIME, &now);
    if (out) *out = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}

static time_t our_time(time_t *out)
{
    struct timespec now;
    time_for(CALLER, CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}

/* Entropy */

static int drawn(void *caller, void *to, size_t size)
{
    long done;
    return size && is_served(caller) && ask(&done, caller, "entropy", "(ln)", (long)to, (Py_ssize_t)size);
}

static ssize_t our_getrandom(void *to, size_t size, unsigned flags) { return drawn(CALLER, to, size) ? (ssize_t)size : syscall(SYS_getrandom, to, size, flags); }
static int our_getentropy(void *to, size_t size) { return size <= 256 && drawn(CALLER, to, size) ? 0 : getentropy(to, size); }

static void fill(void *caller, void *to, size_t size)
{
    for (size_t done = drawn(caller, to, size) ? size : 0; done < size; done += 256)
        if (getentropy((char *)to + done, Py_MIN(size - done, 256))) abort(); /* rather than hand out a weak key */
}

static void our_arc4random_buf(void *to, size_t size) { fill(CALLER, to, size); }

/* Also `std::random_device`, which would ask the processor. */
static uint32_t our_arc4random(void)
{
    uint32_t number;
    return fill(CALLER, &number, sizeof number), number;
}

static int openssl_bytes(unsigned char *to, int size) { return fill(CALLER, to, size), 1; }
static int openssl_succeed(void) { return 1; }

/* A RAND_METHOD: seed, bytes, cleanup, add, pseudorand and status. */
void *const openssl_generator[] = {openssl_succeed, openssl_bytes, NULL, openssl_succeed, openssl_bytes, openssl_succeed};

/* What cannot be replayed. A recording makes the call and then reports it, unless it failed at once. A rerun asks first. */

#define UNREPLAYABLE(what, failed, failure, call)                                                   \
    long ignored;                                                                                   \
    if (is_rerun && is_served(CALLER) && ask(&ignored, CALLER, "outside", "(s)", what)) return failure; \
    __typeof__(call) result = call;                                                                 \
    if (!is_rerun && !(failed) && is_served(CALLER)) ask(&ignored, CALLER, "outside", "(s)", what); \
    return result

#define CONNECTION "opens a network connection"
#define COMMAND "runs a command"

static int our_connect(int fd, const struct sockaddr *to, socklen_t size) { UNREPLAYABLE(CONNECTION, result && errno != EINPROGRESS, -1, connect(fd, to, size)); }
static int our_listen(int fd, int backlog) { UNREPLAYABLE("listens for connections", result, -1, listen(fd, backlog)); }
static int our_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found)
{
    if (!host || (hints && hints->ai_flags & AI_NUMERICHOST)) return getaddrinfo(host, service, hints, found);
    UNREPLAYABLE("looks up a host", result, EAI_NONAME, getaddrinfo(host, service, hints, found));
}

static int our_system(const char *command) { UNREPLAYABLE(COMMAND, 0, -1, system(command)); }
static FILE *our_popen(const char *command, const char *mode) { UNREPLAYABLE(COMMAND, !result, NULL, popen(command, mode)); }
static int our_inotify_add_watch(int fd, const char *path, uint32_t mask) { UNREPLAYABLE("watches files", result < 0, -1, inotify_add_watch(fd, path, mask)); }

static ssize_t our_sendto(int fd, const void *from, size_t size, int flags, const struct sockaddr *to, socklen_t to_size)
{
    if (!to || to->sa_family == AF_NETLINK) return sendto(fd, from, size, flags, to, to_size);
    UNREPLAYABLE("sends a datagram", result < 0, -1, sendto(fd, from, size, flags, to, to_size));
}

static ssize_t our_recv(int fd, void *to, size_t size, int flags) { return recv(streaming(CALLER, fd), to, size, flags); }
static ssize_t our_recvmsg(int fd, struct msghdr *to, int flags) { return recvmsg(streaming(CALLER, fd), to, flags); }

#define SPAWN(name)                                                                                         \
    static int our_##name(pid_t *pid, const char *file, void *actions, void *options, char **argv, char **environment) \
    {                                                                                                       \
        UNREPLAYABLE(COMMAND, result, ENOENT, name(pid, file, actions, options, argv, environment));        \
    }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)

/* A checkpoint copies one thread, so the engine must know when a library starts its own. */
static int our_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*function)(void *), void *argument)
{
    long ignored;
    if (is_programs(CALLER)) ask(&ignored, CALLER, "thread", "()");
    return pthread_create(thread, options, function, argument);
}

/* Rust, and libraries that were built for an old glibc, make the newer system calls by number. */
static long our_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    switch (number) {
    case SYS_getrandom: if (drawn(CALLER, (void *)a, b)) return b; break;
    case SYS_clock_gettime: return time_for(CALLER, a, (void *)b);
    case SYS_statx: return statx_for(CALLER, a, (void *)b, c, d, (void *)e);
    case SYS_openat: return open_for(CALLER, a, (void *)b, c, d);
    case SYS_close: return close_for(CALLER, a);
    /* Nothing would hear of these. Libraries fall back on the older calls. */
    case SYS_renameat2: case 425 /* io_uring_setup */: case 437 /* openat2 */:
        if (is_served(CALLER)) return errno = ENOSYS, -1;
    }
    return syscall(number, a, b, c, d, e, f);
}

#define OURS(name) {#name, our_##name}

const StandIn other_stand_ins[] = {
    OURS(clock_gettime), OURS(timespec_get), OURS(gettimeofday), OURS(time),
    OURS(getrandom), OURS(getentropy), OURS(arc4random), OURS(arc4random_buf), {"_ZNSt13random_device9_M_getvalEv", our_arc4random},
    OURS(getaddrinfo), OURS(connect), OURS(listen), OURS(sendto), OURS(recv), OURS(recvmsg),
    OURS(system), OURS(popen), OURS(posix_spawn), OURS(posix_spawnp),
    OURS(inotify_add_watch), OURS(pthread_create), OURS(syscall),
    {NULL},
};
