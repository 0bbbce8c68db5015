/* Keeps a rerun from changing anything outside itself, and from reading the user's files. Landlock guards
 * the content and names of files, and a seccomp filter refuses the other system calls that have outside effects. */
#define _GNU_SOURCE
#include "linux/sandbox.h"

#include <errno.h>

#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Spelled out, because the headers of the build machine may be older than the kernel that runs this. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446 };
enum { WRITE_FILE = 1 << 1, READ_FILE = 1 << 2, READ_DIR = 1 << 3, REMOVE_AND_MAKE = 0x1ff0, REFER = 1 << 13, TRUNCATE = 1 << 14 };
enum { SCOPE_ABSTRACT_SOCKETS = 1, SCOPE_SIGNALS = 2 };

struct ruleset {
    uint64_t files, network, scoped;
};
struct beneath {
    uint64_t allowed;
    int32_t fd;
} __attribute__((packed));

static int allow(int ruleset, const char *path, uint64_t access) {
    struct beneath rule = {access, open(path, O_PATH | O_CLOEXEC)};
    if (rule.fd < 0) return -errno;
    struct stat status;
    if (!fstat(rule.fd, &status) && !S_ISDIR(status.st_mode)) rule.allowed &= READ_FILE | WRITE_FILE | TRUNCATE;
    int result = syscall(ADD_RULE, ruleset, 1, &rule, 0) ? -errno : 0;
    close(rule.fd);
    return result;
}

int sandbox_restrict_files(const char **paths, int writable, int count) {
    int version = syscall(CREATE_RULESET, NULL, 0, 1);
    if (version < 0) return -errno;
    struct ruleset handled = {WRITE_FILE | REMOVE_AND_MAKE, 0, 0};
    if (count > writable) handled.files |= READ_FILE | READ_DIR;
    if (version >= 2) handled.files |= REFER;
    if (version >= 3) handled.files |= TRUNCATE;
    if (version >= 6) handled.scoped = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS;
    int ruleset = syscall(CREATE_RULESET, &handled, sizeof handled, 0);
    if (ruleset < 0) return -errno;
    int result = allow(ruleset, "/dev/null", handled.files);
    for (int i = 0; i < writable && !result; i++) result = allow(ruleset, paths[i], handled.files);
    /* Many of these are missing on any one machine. */
    for (int i = writable; i < count; i++) allow(ruleset, paths[i], READ_FILE | READ_DIR);
    if (!result && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(RESTRICT_SELF, ruleset, 0))) result = -errno;
    close(ruleset);
    return result ? result : version;
}

#ifdef __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define RESULT(context) (context)->uc_mcontext.gregs[REG_RAX]
#define SECOND_ARGUMENT(context) (context)->uc_mcontext.gregs[REG_RSI]
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define RESULT(context) (context)->uc_mcontext.regs[0]
#define SECOND_ARGUMENT(context) (context)->uc_mcontext.regs[1]
#endif

static const int refused[] = {
    /* Connections and commands. */
    SYS_connect, SYS_bind, SYS_listen, SYS_execve, SYS_execveat,
    /* Other processes. */
    SYS_ptrace, SYS_process_vm_writev, 438 /* pidfd_getfd */,
    /* What Landlock leaves open about a file: its mode, owner, times and attributes. */
    SYS_truncate, SYS_fchmodat, 452 /* fchmodat2 */, SYS_fchownat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    463 /* setxattrat */, 466 /* removexattrat */, 469 /* file_setattr */,
#ifdef __x86_64__
    SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
#endif
    /* Objects shared with the whole machine, and what root could do to it. */
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget, SYS_msgsnd,
    SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_add_key, SYS_keyctl, SYS_mount, SYS_umount2,
    SYS_swapon, SYS_swapoff, SYS_reboot, SYS_sethostname, SYS_setdomainname, SYS_settimeofday, SYS_clock_settime,
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_bpf,
};
static const int signalling[] = {SYS_kill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo};
static const int refused_requests[] = {TIOCSTI, 0x40086602 /* FS_IOC_SETFLAGS */, 0x401c5820 /* FS_IOC_FSSETXATTR */};

#define COUNT(array) ((int)(sizeof array / sizeof *array))
#define EMIT(...) (code[length++] = (struct sock_filter)__VA_ARGS__)
#define LOAD(field) EMIT(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field)))
#define IF_EQUAL(value, skip_if_so, skip_if_not) EMIT(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip_if_so, skip_if_not))
#define REFUSE_QUIETLY EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM))
#define REFUSE EMIT(BPF_STMT(BPF_RET | BPF_K, on_refusal ? SECCOMP_RET_TRAP : SECCOMP_RET_ERRNO | EPERM))
#define ALLOW EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW))

static void (*report_refusal)(const char *);

static const char *describe(int number) {
    switch (number) {
    case SYS_connect: return "open a connection";
    case SYS_bind: case SYS_listen: return "listen for connections";
    case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg: return "send a message";
    case SYS_execve: case SYS_execveat: return "run a command";
    default: return "change something outside the process";
    }
}

static void trapped(int signal, siginfo_t *info, void *data) {
    ucontext_t *context = data;
    struct sockaddr_un *address = info->si_syscall == SYS_connect ? (void *)SECOND_ARGUMENT(context) : NULL;
    /* The C library tries its name cache before each look-up of a user, and does as well without it. */
    if (!(address && address->sun_family == AF_UNIX && strstr(address->sun_path, "/nscd/")))
        report_refusal(describe(info->si_syscall));
    RESULT(context) = -EPERM;
}

int sandbox_restrict_calls(int signals_scoped, void (*on_refusal)(const char *)) {
    struct sock_filter code[256];
    unsigned short length = 0;
    if ((report_refusal = on_refusal)) sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = trapped, .sa_flags = SA_SIGINFO}, NULL);

    LOAD(arch); IF_EQUAL(ARCHITECTURE, 1, 0); REFUSE;
    /* The x32 calls have numbers of their own. */
    LOAD(nr); EMIT(BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0x40000000, 0, 1)); REFUSE;
    for (int i = 0; i < COUNT(refused); i++) { IF_EQUAL(refused[i], 0, 1); REFUSE; }

    /* A ring performs operations that this filter would never see. Libraries try for one, and then do without. */
    IF_EQUAL(425 /* io_uring_setup */, 0, 1); REFUSE_QUIETLY;
    /* A rerun's open files are its own copies, whose mode and owner do not matter. These succeed and do nothing. */
    IF_EQUAL(SYS_fchmod, 1, 0); IF_EQUAL(SYS_fchown, 0, 1); EMIT(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO));
    /* A socket may be made, but may not send to an address. `sendmsg` hides its address from the filter. */
    IF_EQUAL(SYS_sendmsg, 1, 0); IF_EQUAL(SYS_sendmmsg, 0, 1); REFUSE;
    IF_EQUAL(SYS_sendto, 0, 4); LOAD(args[5]); IF_EQUAL(0, 1, 0); REFUSE; ALLOW;
    /* A netlink socket reaches the kernel with no address at all. */
    IF_EQUAL(SYS_socket, 0, 6); LOAD(args[0]);
    IF_EQUAL(AF_UNIX, 3, 0); IF_EQUAL(AF_INET, 2, 0); IF_EQUAL(AF_INET6, 1, 0); REFUSE_QUIETLY; ALLOW;

    if (!signals_scoped) {
        IF_EQUAL(SYS_tkill, 1, 0); IF_EQUAL(424 /* pidfd_send_signal */, 0, 1); REFUSE;
        for (int i = 0; i < COUNT(signalling); i++) {
            IF_EQUAL(signalling[i], 0, 4); LOAD(args[0]); IF_EQUAL(getpid(), 1, 0); REFUSE; ALLOW;
        }
    }

    IF_EQUAL(SYS_ioctl, 1, 0); ALLOW;
    LOAD(args[1]);
    for (int i = 0; i < COUNT(refused_requests); i++) { IF_EQUAL(refused_requests[i], 0, 1); REFUSE; }
    ALLOW;

    struct sock_fprog program = {length, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return -errno;
    /* SPEC_ALLOW: older kernels otherwise turn on mitigations that slow an interpreter by a quarter. */
    long failed = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                          SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
    return failed < 0 ? -errno : failed ? -EBUSY : 0;
}

#else

int sandbox_restrict_files(const char **paths, int writable, int count) { return -ENOSYS; }
int sandbox_restrict_calls(int signals_scoped, void (*on_refusal)(const char *)) { return -ENOSYS; }

#endif
