/* Calls that look at the driver's paths without reading a file. */
#include "hook.h"
#include "paths.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The start of struct statx, which not every C library declares. */
struct statx_start {
    uint32_t before_mode[7];
    uint16_t stx_mode;
};

/* In the tree a device node is an empty file. */
static mode_t true_mode(const char *name, mode_t mode)
{
    return path_unit(name) < 0 ? mode : (mode & ~S_IFMT) | S_IFCHR;
}

/* A node that is closed to everybody is closed to root as well.  Before glibc 2.33, there is no
 * stat() behind our own. */
static int true_access(const char *name, const char *path, int wanted, int result)
{
    struct stat status;

    if (result == 0 && wanted != F_OK && path_unit(name) >= 0 &&
        syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0 &&
        !(status.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO)))
        return (int)with_errno(-EACCES);
    return result;
}

static int restore_matches(glob_t *found, int flags, int result)
{
    size_t first = flags & GLOB_DOOFFS ? found->gl_offs : 0;

    for (size_t i = 0; result == 0 && i < found->gl_pathc; i++)
        path_restore(found->gl_pathv[first + i]);
    return result;
}

/* In the arguments that these pass on, "path" is the place of "name" in the tree. */

#define PASS_BODY(function, ...)                    \
    {                                               \
        struct path room;                           \
        const char *path = path_shape(name, &room); \
        return NEXT(function)(__VA_ARGS__);         \
    }

#define STAT_BODY(function, field, ...)                     \
    {                                                       \
        struct path room;                                   \
        const char *path = path_shape(name, &room);         \
        int result = NEXT(function)(__VA_ARGS__);           \
        if (result == 0)                                    \
            status->field = true_mode(name, status->field); \
        return result;                                      \
    }

#define ACCESS_BODY(function, ...)                                           \
    {                                                                        \
        struct path room;                                                    \
        const char *path = path_shape(name, &room);                          \
        return true_access(name, path, wanted, NEXT(function)(__VA_ARGS__)); \
    }

#define GLOB_BODY(function)                                                   \
    {                                                                         \
        struct path room;                                                     \
        const char *path = path_shape(name, &room);                           \
        int result = NEXT(function)(path, flags, on_error, found);            \
        return path == name ? result : restore_matches(found, flags, result); \
    }

#define REALPATH_BODY(function, ...)                \
    {                                               \
        struct path room;                           \
        const char *path = path_shape(name, &room); \
        char *result = NEXT(function)(__VA_ARGS__); \
        if (result && path != name)                 \
            path_restore(result);                   \
        return result;                              \
    }

/* clang-format off */
HOOK(int, stat, const char *name, struct stat *status) STAT_BODY(stat, st_mode, path, status)
HOOK(int, stat64, const char *name, struct stat *status) STAT_BODY(stat64, st_mode, path, status)
HOOK(int, lstat, const char *name, struct stat *status) STAT_BODY(lstat, st_mode, path, status)
HOOK(int, lstat64, const char *name, struct stat *status) STAT_BODY(lstat64, st_mode, path, status)
HOOK(int, fstatat, int at, const char *name, struct stat *status, int flags)
    STAT_BODY(fstatat, st_mode, at, path, status, flags)
HOOK(int, fstatat64, int at, const char *name, struct stat *status, int flags)
    STAT_BODY(fstatat64, st_mode, at, path, status, flags)
HOOK(int, statx, int at, const char *name, int flags, unsigned mask, struct statx_start *status)
    STAT_BODY(statx, stx_mode, at, path, flags, mask, status)

/* What programs built before glibc 2.33 call. */
HOOK(int, __xstat, int version, const char *name, struct stat *status)
    STAT_BODY(__xstat, st_mode, version, path, status)
HOOK(int, __xstat64, int version, const char *name, struct stat *status)
    STAT_BODY(__xstat64, st_mode, version, path, status)
HOOK(int, __lxstat, int version, const char *name, struct stat *status)
    STAT_BODY(__lxstat, st_mode, version, path, status)
HOOK(int, __lxstat64, int version, const char *name, struct stat *status)
    STAT_BODY(__lxstat64, st_mode, version, path, status)

HOOK(int, access, const char *name, int wanted) ACCESS_BODY(access, path, wanted)
HOOK(int, eaccess, const char *name, int wanted) ACCESS_BODY(eaccess, path, wanted)
HOOK(int, euidaccess, const char *name, int wanted) ACCESS_BODY(euidaccess, path, wanted)
HOOK(int, faccessat, int at, const char *name, int wanted, int flags)
    ACCESS_BODY(faccessat, at, path, wanted, flags)

HOOK(int, glob, const char *name, int flags, void *on_error, glob_t *found) GLOB_BODY(glob)
HOOK(int, glob64, const char *name, int flags, void *on_error, glob_t *found) GLOB_BODY(glob64)
HOOK(int, scandir, const char *name, void *list, void *filter, void *compare)
    PASS_BODY(scandir, path, list, filter, compare)
HOOK(int, scandir64, const char *name, void *list, void *filter, void *compare)
    PASS_BODY(scandir64, path, list, filter, compare)

HOOK(ssize_t, readlink, const char *name, char *target, size_t size)
    PASS_BODY(readlink, path, target, size)
HOOK(ssize_t, readlinkat, int at, const char *name, char *target, size_t size)
    PASS_BODY(readlinkat, at, path, target, size)
HOOK(ssize_t, __readlink_chk, const char *name, char *target, size_t size, size_t limit)
    PASS_BODY(__readlink_chk, path, target, size, limit)
HOOK(char *, canonicalize_file_name, const char *name) REALPATH_BODY(canonicalize_file_name, path)
HOOK(char *, realpath, const char *name, char *target) REALPATH_BODY(realpath, path, target)
HOOK(char *, __realpath_chk, const char *name, char *target, size_t limit)
    REALPATH_BODY(__realpath_chk, path, target, limit)

/* ls asks for these. */
HOOK(ssize_t, getxattr, const char *name, const char *key, void *value, size_t size)
    PASS_BODY(getxattr, path, key, value, size)
HOOK(ssize_t, lgetxattr, const char *name, const char *key, void *value, size_t size)
    PASS_BODY(lgetxattr, path, key, value, size)
    /* clang-format on */
