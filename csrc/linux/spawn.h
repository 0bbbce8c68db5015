/* Starts a helper process that the program cannot notice: the helper is not its child, and causes no SIGCHLD. */
#include <Python.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#define LAUNCHER_STACK (256 << 10)

typedef struct {
    char **argv;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error;
} Launch;

static int objects_launch(void *argument) {
    Launch *launch = argument;
    char *environment[] = {NULL};
    launch->error = posix_spawn(NULL, launch->argv[0], &launch->actions, &launch->attributes, launch->argv, environment);
    return 0;
}

/* `argv` ends in NULL. The three descriptors become the process's 1, 3 and 4. */
static int objects_spawn_detached(char **argv, int first, int second, int third) {
    char *stack = PyMem_RawMalloc(LAUNCHER_STACK);
    if (!stack) return PyErr_NoMemory(), -1;
    Launch launch = {argv};
    posix_spawn_file_actions_init(&launch.actions);
    posix_spawn_file_actions_adddup2(&launch.actions, first, 1);
    posix_spawn_file_actions_adddup2(&launch.actions, second, 3);
    posix_spawn_file_actions_adddup2(&launch.actions, third, 4);
    posix_spawn_file_actions_addopen(&launch.actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&launch.actions, 2, "/dev/null", O_WRONLY, 0);
    /* The launcher shares our memory, so no handler may run in it. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    posix_spawnattr_init(&launch.attributes);
    posix_spawnattr_setsigmask(&launch.attributes, &before);
    posix_spawnattr_setflags(&launch.attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    /* The flags name no signal for its end, which also hides it from the program's own waits. */
    pid_t launcher = clone(objects_launch, stack + LAUNCHER_STACK, CLONE_VM | CLONE_VFORK, &launch);
    if (launcher < 0) launch.error = errno;
    else waitpid(launcher, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    posix_spawnattr_destroy(&launch.attributes);
    posix_spawn_file_actions_destroy(&launch.actions);
    PyMem_RawFree(stack);
    if (!launch.error) return 0;
    errno = launch.error;
    return PyErr_SetFromErrno(PyExc_OSError), -1;
}
