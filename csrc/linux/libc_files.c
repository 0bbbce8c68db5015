/* Stands in for the C library's functions on files. Each reduces its many variants to one operation of
 * runtime/capture/native/. Calls on the machine's own files, and reads and writes, go straight through. */
#include "linux/libc_calls.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#ifndef STATX_BASIC_STATS /* musl before 1.2.5 */
#include <linux/stat.h>
#endif

uint8_t descriptor_kinds[1 << 16];
char **machine_folders;

static int kind_of(int fd) { return (size_t)fd < sizeof descriptor_kinds ? descriptor_kinds[fd] : UNWATCHED; }

static int is_machines(const char *path)
{
    if (path[0] != '/' || strstr(path, "/../")) return 0;
    for (char **folder = machine_folders; *folder; folder++) {
        size_t size = strlen(*folder) - 1;
        if (!strncmp(path, *folder, size) && (!path[size] || path[size] == '/')) return 1;
    }
    return 0;
}

/* Returns whether `*result` holds the answer. `other` is a second path, and `first` and `second` are numbers or addresses. */
static int on_path(long *result, void *caller, const char *operation, int changes, int folder, const char *path,
                   const char *other, long first, long second)
{
    if (!path || !is_served(caller) || (!changes && is_machines(path))) return 0;
    if (ask(result, caller, operation, "(iyyll)", folder, path, other, first, second)) return 1;
    /* A live fork has no sandbox, and must not change the disk as it exits either. */
    return is_rerun && is_closed() && (errno = EROFS, *result = -1);
}

#define ON_PATH(...)                                 \
    do {                                             \
        long answer;                                 \
        if (on_path(&answer, __VA_ARGS__)) return answer; \
    } while (0)

/* Descriptors that Python opened. In a rerun they lead nowhere, until native code first uses one. */

static inline int using(void *caller, int fd)
{
    long ignored;
    if (unlikely(kind_of(fd) == PYTHONS) && is_served(caller)) ask(&ignored, caller, "share", "(i)", fd);
    return fd;
}

/* What native code itself takes from Python's socket, pipe or standard input is in no log. */
int streaming(void *caller, int fd)
{
    long ignored;
    if (unlikely(kind_of(fd) == STREAM) && is_served(caller)) ask(&ignored, caller, "stream", "(i)", fd);
    return fd;
}

#define FD using(CALLER, fd)

static ssize_t our_read(int fd, void *to, size_t size) { return read(streaming(CALLER, FD), to, size); }
static ssize_t our_write(int fd, const void *from, size_t size) { return write(FD, from, size); }
static ssize_t our_pread(int fd, void *to, size_t size, off_t at) { return pread(FD, to, size, at); }
static ssize_t our_pwrite(int fd, const void *from, size_t size, off_t at) { return pwrite(FD, from, size, at); }
static ssize_t our_readv(int fd, const struct iovec *parts, int count) { return readv(streaming(CALLER, FD), parts, count); }
static ssize_t our_writev(int fd, const struct iovec *parts, int count) { return writev(FD, parts, count); }
static off_t our_lseek(int fd, off_t offset, int whence) { return lseek(FD, offset, whence); }
static int our_ftruncate(int fd, off_t size) { return ftruncate(FD, size); }
static FILE *our_fdopen(int fd, const char *mode) { return fdopen(FD, mode); }
static int our_futimens(int fd, const struct timespec *times) { return is_rerun && is_served(CALLER) ? 0 : futimens(fd, times); }

static void *our_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return mmap(at, size, protection, flags, flags & MAP_ANONYMOUS ? fd : FD, offset);
}

static ssize_t our_sendfile(int to, int fd, off_t *offset, size_t size) { return sendfile(using(CALLER, to), FD, offset, size); }

/* Opening and closing */

static int duplicated(void *caller, int fd, int copy)
{
    long ignored;
    if (copy >= 0 && kind_of(fd) == NATIVE && is_served(caller)) ask(&ignored, caller, "dup", "(ii)", fd, copy);
    return copy;
}

static int our_dup(int fd) { return duplicated(CALLER, fd, dup(FD)); }

static int our_fcntl(int fd, int command, long argument)
{
    if (command != F_DUPFD && command != F_DUPFD_CLOEXEC) return fcntl(fd, command, argument);
    return duplicated(CALLER, fd, fcntl(FD, command, argument));
}

/* Python may close what native code opened, so this listens to every caller. */
static int closing(void *caller, int fd)
{
    long ignored;
    if (kind_of(fd) == NATIVE) ask(&ignored, caller, "close", "(i)", fd);
    return fd;
}

int close_for(void *caller, int fd) { return close(closing(caller, fd)); }

static int our_close(int fd) { return close_for(CALLER, fd); }

int open_for(void *caller, int folder, const char *path, int flags, mode_t mode)
{
    int creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    ON_PATH(caller, "open", (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != O_RDONLY, folder, path, NULL, flags, creates ? mode & 07777 : 0);
    return openat(folder, path, flags, mode);
}

static int our_open(const char *path, int flags, mode_t mode) { return open_for(CALLER, AT_FDCWD, path, flags, mode); }
static int our_openat(int folder, const char *path, int flags, mode_t mode) { return open_for(CALLER, folder, path, flags, mode); }
static int our_creat(const char *path, mode_t mode) { return open_for(CALLER, AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode); }

static FILE *stream_of(void *caller, int fd, const char *mode)
{
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    int saved = errno;
    if (fd >= 0 && !stream) close_for(caller, fd);
    return errno = saved, stream;
}

static FILE *our_fopen(const char *path, const char *mode)
{
    if (!path || !is_served(CALLER) || !mode[0] || !strchr("rwa", mode[0])) return fopen(path, mode);
    int flags = mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode[0] == 'w' ? O_TRUNC : O_APPEND);
    for (const char *letter = mode; *letter && *letter != ','; letter++) {
        if (*letter == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
        flags |= *letter == 'x' ? O_EXCL : *letter == 'e' ? O_CLOEXEC : 0;
    }
    return stream_of(CALLER, open_for(CALLER, AT_FDCWD, path, flags, 0666), mode);
}

static int our_fclose(FILE *stream)
{
    int saved = errno, fd = fileno(stream);
    errno = saved;
    int failed = kind_of(fd) == NATIVE && fflush(stream);
    closing(CALLER, fd);
    return fclose(stream) || failed ? EOF : 0;
}

/* Temporary files. The handler fills the name in. */

static int named(void *caller, char *pattern, int suffix)
{
    long done;
    return is_served(caller) && ask(&done, caller, "name", "(yli)", pattern, (long)pattern, suffix);
}

static int temporary_for(void *caller, char *pattern, int suffix, int flags)
{
    if (!named(caller, pattern, suffix)) return mkostemps(pattern, suffix, flags);
    return open_for(caller, AT_FDCWD, pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
}

static int our_mkstemp(char *pattern) { return temporary_for(CALLER, pattern, 0, 0); }
static int our_mkostemp(char *pattern, int flags) { return temporary_for(CALLER, pattern, 0, flags); }
static int our_mkstemps(char *pattern, int suffix) { return temporary_for(CALLER, pattern, suffix, 0); }

static FILE *our_tmpfile(void)
{
    return is_rerun && is_served(CALLER) ? stream_of(CALLER, open_for(CALLER, AT_FDCWD, "/tmp", O_RDWR | O_TMPFILE, 0600), "w+") : tmpfile();
}

/* Status. The handler gives the thirteen integers of wire/status.py. */

static struct timespec time_of(int64_t ns) { return (struct timespec){ns / 1000000000 - (ns % 1000000000 < 0), (ns % 1000000000 + 1000000000) % 1000000000}; }

/* Returns whether `*result` holds the answer. */
static int served_status(long *result, void *caller, int folder, const char *path, int flags, struct stat *out)
{
    int64_t f[13];
    if (flags & AT_EMPTY_PATH && path && !*path) {
        if (kind_of(using(caller, folder)) != NATIVE || !is_served(caller) || !ask(result, caller, "fstat", "(il)", folder, (long)f)) return 0;
    } else if (!on_path(result, caller, "stat", 0, folder, path, NULL, !(flags & AT_SYMLINK_NOFOLLOW), (long)f)) {
        return 0;
    }
    if (*result == 0)
        *out = (struct stat){.st_mode = f[0], .st_ino = f[1], .st_dev = f[2], .st_nlink = f[3], .st_uid = f[4], .st_gid = f[5],
                             .st_size = f[6], .st_atim = time_of(f[7]), .st_mtim = time_of(f[8]), .st_ctim = time_of(f[9]),
                             .st_blksize = f[10], .st_blocks = f[11], .st_rdev = f[12]};
    return 1;
}

static int stat_for(void *caller, int folder, const char *path, struct stat *out, int flags)
{
    long result;
    return served_status(&result, caller, folder, path, flags, out) ? (int)result : fstatat(folder, path, out, flags);
}

static int fstat_for(void *caller, int fd, struct stat *out)
{
    long result;
    return kind_of(fd) && served_status(&result, caller, fd, "", AT_EMPTY_PATH, out) ? (int)result : fstat(fd, out);
}

int statx_for(void *caller, int folder, const char *path, int flags, unsigned mask, struct statx *out)
{
    struct stat s;
    long result;
    if (!served_status(&result, caller, folder, path, flags, &s)) return (int)syscall(SYS_statx, folder, path, flags, mask, out);
    if (result == 0)
        *out = (struct statx){.stx_mask = STATX_BASIC_STATS, .stx_blksize = s.st_blksize, .stx_nlink = s.st_nlink, .stx_uid = s.st_uid,
                              .stx_gid = s.st_gid, .stx_mode = s.st_mode, .stx_ino = s.st_ino, .stx_size = s.st_size,
                              .stx_blocks = s.st_blocks, .stx_atime = {s.st_atim.tv_sec, s.st_atim.tv_nsec},
                              .stx_mtime = {s.st_mtim.tv_sec, s.st_mtim.tv_nsec}, .stx_ctime = {s.st_ctim.tv_sec, s.st_ctim.tv_nsec},
                              .stx_rdev_major = major(s.st_rdev), .stx_rdev_minor = minor(s.st_rdev),
                              .stx_dev_major = major(s.st_dev), .stx_dev_minor = minor(s.st_dev)};
    return (int)result;
}

static int our_stat(const char *path, struct stat *out) { return stat_for(CALLER, AT_FDCWD, path, out, 0); }
static int our_lstat(const char *path, struct stat *out) { return stat_for(CALLER, AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW); }
static int our_fstat(int fd, struct stat *out) { return fstat_for(CALLER, fd, out); }
static int our_fstatat(int folder, const char *path, struct stat *out, int flags) { return stat_for(CALLER, folder, path, out, flags); }
static int our_statx(int folder, const char *path, int flags, unsigned mask, struct statx *out) { return statx_for(CALLER, folder, path, flags, mask, out); }
/* What libraries call that were built for glibc before 2.33. */
static int our_xstat(int version, const char *path, struct stat *out) { return stat_for(CALLER, AT_FDCWD, path, out, 0); }
static int our_lxstat(int version, const char *path, struct stat *out) { return stat_for(CALLER, AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW); }
static int our_fxstat(int version, int fd, struct stat *out) { return fstat_for(CALLER, fd, out); }
static int our_fxstatat(int version, int folder, const char *path, struct stat *out, int flags) { return stat_for(CALLER, folder, path, out, flags); }

/* A rerun's free space is that of its scratch folder, which is its real working folder. */
static int our_statvfs(const char *path, struct statvfs *out) { return statvfs(is_rerun && is_served(CALLER) ? "." : path, out); }

/* Names */

static int access_for(void *caller, int folder, const char *path, int mode, int flags)
{
    ON_PATH(caller, "access", 0, folder, path, NULL, mode, 0);
    return faccessat(folder, path, mode, flags);
}

static ssize_t readlink_for(void *caller, int folder, const char *path, char *to, size_t size)
{
    ON_PATH(caller, "readlink", 0, folder, path, NULL, (long)to, (long)size);
    return readlinkat(folder, path, to, size);
}

static int our_access(const char *path, int mode) { return access_for(CALLER, AT_FDCWD, path, mode, 0); }
static int our_faccessat(int folder, const char *path, int mode, int flags) { return access_for(CALLER, folder, path, mode, flags); }
static ssize_t our_readlink(const char *path, char *to, size_t size) { return readlink_for(CALLER, AT_FDCWD, path, to, size); }
static ssize_t our_readlinkat(int folder, const char *path, char *to, size_t size) { return readlink_for(CALLER, folder, path, to, size); }

static char *our_realpath(const char *path, char *to)
{
    char found[PATH_MAX] = {0};
    long size;
    if (!on_path(&size, CALLER, "realpath", 0, AT_FDCWD, path, NULL, (long)found, sizeof found - 1)) return realpath(path, to);
    return size < 0 ? NULL : to ? strcpy(to, found) : strdup(found);
}

static char *our_getcwd(char *to, size_t room)
{
    char found[PATH_MAX] = {0};
    long size;
    if (!is_rerun || !is_served(CALLER) || !ask(&size, CALLER, "getcwd", "(ll)", (long)found, (long)sizeof found - 1)) return getcwd(to, room);
    if ((to || room) && room <= (size_t)size) return errno = ERANGE, NULL;
    return (to = to ?: malloc(room ?: (size_t)size + 1)) ? strcpy(to, found) : NULL;
}

static int our_chdir(const char *path)
{
    ON_PATH(CALLER, "chdir", 1, AT_FDCWD, path, NULL, 0, 0);
    return chdir(path);
}

/* Changes */

static int mkdir_for(void *caller, int folder, const char *path, mode_t mode)
{
    ON_PATH(caller, "mkdir", 1, folder, path, NULL, mode & 07777, 0);
    return mkdirat(folder, path, mode);
}

static int unlink_for(void *caller, int folder, const char *path, int flags)
{
    ON_PATH(caller, flags & AT_REMOVEDIR ? "rmdir" : "unlink", 1, folder, path, NULL, 0, 0);
    return unlinkat(folder, path, flags);
}

static int rename_for(void *caller, int folder, const char *path, int other_folder, const char *other)
{
    ON_PATH(caller, "rename", 1, folder, path, other, other_folder, 0);
    return renameat(folder, path, other_folder, other);
}

static int link_for(void *caller, int folder, const char *path, int other_folder, const char *other, int flags)
{
    ON_PATH(caller, "link", 1, folder, path, other, other_folder, 0);
    return linkat(folder, path, other_folder, other, flags);
}

static int our_mkdir(const char *path, mode_t mode) { return mkdir_for(CALLER, AT_FDCWD, path, mode); }
static int our_mkdirat(int folder, const char *path, mode_t mode) { return mkdir_for(CALLER, folder, path, mode); }
static char *our_mkdtemp(char *pattern) { return !named(CALLER, pattern, 0) ? mkdtemp(pattern) : mkdir_for(CALLER, AT_FDCWD, pattern, 0700) ? NULL : pattern; }
static int our_unlink(const char *path) { return unlink_for(CALLER, AT_FDCWD, path, 0); }
static int our_rmdir(const char *path) { return unlink_for(CALLER, AT_FDCWD, path, AT_REMOVEDIR); }
static int our_unlinkat(int folder, const char *path, int flags) { return unlink_for(CALLER, folder, path, flags); }
static int our_rename(const char *path, const char *other) { return rename_for(CALLER, AT_FDCWD, path, AT_FDCWD, other); }
static int our_renameat(int folder, const char *path, int other_folder, const char *other) { return rename_for(CALLER, folder, path, other_folder, other); }
static int our_link(const char *path, const char *other) { return link_for(CALLER, AT_FDCWD, path, AT_FDCWD, other, 0); }
static int our_linkat(int folder, const char *path, int other_folder, const char *other, int flags) { return link_for(CALLER, folder, path, other_folder, other, flags); }

static int our_remove(const char *path)
{
    int result = unlink_for(CALLER, AT_FDCWD, path, 0);
    return result && errno == EISDIR ? unlink_for(CALLER, AT_FDCWD, path, AT_REMOVEDIR) : result;
}

static int our_symlink(const char *target, const char *path)
{
    ON_PATH(CALLER, "symlink", 1, AT_FDCWD, path, target, 0, 0);
    return symlink(target, path);
}

static int our_truncate(const char *path, off_t size)
{
    ON_PATH(CALLER, "truncate", 1, AT_FDCWD, path, NULL, size, 0);
    return truncate(path, size);
}

static int our_chmod(const char *path, mode_t mode)
{
    ON_PATH(CALLER, "chmod", 1, AT_FDCWD, path, NULL, mode & 07777, 0);
    return chmod(path, mode);
}

/* Folders. The handler lists a folder whole at its first entry, and returns the address of each entry in turn. */

static DIR *opendir_for(void *caller, const char *path)
{
    int fd = open_for(caller, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !folder) close_for(caller, fd);
    return folder;
}

static DIR *our_opendir(const char *path) { return is_served(CALLER) ? opendir_for(CALLER, path) : opendir(path); }

static struct dirent *our_readdir(DIR *folder)
{
    long entry;
    if (kind_of(dirfd(folder)) != NATIVE || !ask(&entry, CALLER, "readdir", "(i)", dirfd(folder))) return readdir(folder);
    return entry > 0 ? (struct dirent *)entry : NULL;
}

static int our_readdir_r(DIR *folder, struct dirent *room, struct dirent **found)
{
    errno = 0;
    struct dirent *entry = our_readdir(folder);
    *found = entry ? memcpy(room, entry, Py_MIN(entry->d_reclen, sizeof *room)) : NULL;
    return entry ? 0 : errno;
}

static void our_rewinddir(DIR *folder)
{
    long ignored;
    if (kind_of(dirfd(folder)) == NATIVE) ask(&ignored, CALLER, "rewinddir", "(i)", dirfd(folder));
    rewinddir(folder);
}

static int our_closedir(DIR *folder) { return closing(CALLER, dirfd(folder)), closedir(folder); }

static int our_scandir(const char *path, struct dirent ***found, int (*wanted)(const struct dirent *), int (*compare)(const void *, const void *))
{
    DIR *folder = is_served(CALLER) ? opendir_for(CALLER, path) : opendir(path);
    int count = 0;
    if (!folder) return -1;
    *found = NULL;
    for (struct dirent *entry; (entry = our_readdir(folder));) {
        if (wanted && !wanted(entry)) continue;
        if (!(*found = realloc(*found, (count + 1) * sizeof **found))) abort();
        (*found)[count++] = memcpy(allocate(entry->d_reclen), entry, entry->d_reclen);
    }
    our_closedir(folder);
    if (compare && count) qsort(*found, count, sizeof **found, compare);
    return count;
}

static int our_glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
#ifdef GLOB_ALTDIRFUNC
    if (flags & GLOB_ALTDIRFUNC || !is_served(CALLER)) return glob(pattern, flags, on_error, found);
    found->gl_opendir = (void *)our_opendir, found->gl_readdir = (void *)our_readdir, found->gl_closedir = (void *)our_closedir;
    found->gl_stat = (void *)our_stat, found->gl_lstat = (void *)our_lstat;
    return glob(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
#else
    /* musl's takes no stand-ins, so it is reported as a call that cannot be replayed. */
    long ignored;
    if (is_served(CALLER) && ask(&ignored, CALLER, "outside", "(s)", "searches for files") && is_rerun) return GLOB_ABORTED;
    return glob(pattern, flags, on_error, found);
#endif
}

#define OURS(name) {#name, our_##name}
#define WITH_64(name) OURS(name), {#name "64", our_##name}

const StandIn file_stand_ins[] = {
    OURS(read), OURS(write), WITH_64(pread), WITH_64(pwrite), OURS(readv), OURS(writev), WITH_64(lseek), WITH_64(ftruncate),
    OURS(fdopen), OURS(futimens), WITH_64(mmap), WITH_64(sendfile), OURS(dup), WITH_64(fcntl), OURS(close),
    WITH_64(open), {"__open_2", our_open}, {"__open64_2", our_open}, WITH_64(openat), {"__openat_2", our_openat},
    {"__openat64_2", our_openat}, WITH_64(creat), WITH_64(fopen), OURS(fclose),
    WITH_64(mkstemp), WITH_64(mkostemp), WITH_64(mkstemps), WITH_64(tmpfile), OURS(mkdtemp),
    WITH_64(stat), WITH_64(lstat), WITH_64(fstat), WITH_64(fstatat), OURS(statx), WITH_64(statvfs),
    {"__xstat", our_xstat}, {"__xstat64", our_xstat}, {"__lxstat", our_lxstat}, {"__lxstat64", our_lxstat},
    {"__fxstat", our_fxstat}, {"__fxstat64", our_fxstat}, {"__fxstatat", our_fxstatat}, {"__fxstatat64", our_fxstatat},
    OURS(access), {"eaccess", our_access}, {"euidaccess", our_access}, OURS(faccessat), OURS(readlink), OURS(readlinkat),
    OURS(realpath), {"__realpath_chk", our_realpath}, OURS(getcwd), {"__getcwd_chk", our_getcwd}, OURS(chdir),
    OURS(mkdir), OURS(mkdirat), OURS(unlink), OURS(rmdir), OURS(unlinkat), OURS(remove), OURS(rename), OURS(renameat),
    OURS(link), OURS(linkat), OURS(symlink), WITH_64(truncate), OURS(chmod),
    OURS(opendir), WITH_64(readdir), OURS(readdir_r), {"readdir64_r", our_readdir_r}, OURS(rewinddir), OURS(closedir),
    WITH_64(scandir), WITH_64(glob),
    {NULL},
};
