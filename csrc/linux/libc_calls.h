/* Declares what the stand-ins for the C library share. runtime/capture/native/__init__.py explains the design. */
#include "recorder/native.h"

#pragma GCC visibility push(hidden)

#define CALLER __builtin_return_address(0)

typedef struct {
    const char *name;
    void *function;
} StandIn;

extern const StandIn file_stand_ins[], other_stand_ins[]; /* each ends with a null name */
extern void *const openssl_generator[];
extern int is_rerun;

/* any_thread.c */

int is_served(void *caller);
int ask(long *result, void *caller, const char *operation, const char *format, ...);
int is_closed(void);

/* Return the handler's answer, if the call is served and the handler gives one. */
#define SERVE(caller, ...)                                                        \
    do {                                                                          \
        long answer;                                                              \
        if (is_served(caller) && ask(&answer, caller, __VA_ARGS__)) return answer; \
    } while (0)

/* libc_files.c */

enum { UNWATCHED, PYTHONS, NATIVE, STREAM }; /* who opened a descriptor's file; or it is Python's, and no file */
extern uint8_t descriptor_kinds[1 << 16];
extern char **machine_folders; /* each with a slash at its end */

struct statx;
int statx_for(void *caller, int folder, const char *path, int flags, unsigned mask, struct statx *out);
int open_for(void *caller, int folder, const char *path, int flags, mode_t mode);
int streaming(void *caller, int fd);
int close_for(void *caller, int fd);

#pragma GCC visibility pop
