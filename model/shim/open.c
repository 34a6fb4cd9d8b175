/* Calls that open the device, or a file or directory of the driver. */
#include "device.h"
#include "hook.h"
#include "kernel.h"
#include "paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Returns false if the C library is to open *@name, and otherwise sets *@fd. */
static bool open_here(const char **name, int flags, struct path *room, int *fd)
{
    int unit = path_unit(*name);

    if (unit >= 0) {
        *fd = (int)with_errno(device_open(unit, flags & O_CLOEXEC));
        return true;
    }
    if (kernel_is_smaps(*name)) {
        *fd = kernel_open_smaps(*name, flags & O_CLOEXEC);
        return true;
    }
    const char *given = *name;
    *name = path_contents(given, room);
    *fd = -1;
    if (*name == room->text && (flags & O_ACCMODE) != O_RDONLY) {
        errno = EACCES;
        return true;
    }
    return given && !*name;
}

#define READ_MODE(flags)                                                  \
    ({                                                                    \
        va_list arguments;                                                \
        va_start(arguments, flags);                                       \
        bool given = (flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE; \
        mode_t mode = given ? va_arg(arguments, mode_t) : 0;              \
        va_end(arguments);                                                \
        mode;                                                             \
    })

#define OPEN_BODY(function, ...)                                                       \
    {                                                                                  \
        struct path room;                                                              \
        int fd;                                                                        \
        return open_here(&name, flags, &room, &fd) ? fd : NEXT(function)(__VA_ARGS__); \
    }

#define FOPEN_BODY(function)                                                            \
    {                                                                                   \
        struct path room;                                                               \
        int fd;                                                                         \
        int flags = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;           \
        if (!open_here(&name, flags | (strchr(mode, 'e') ? O_CLOEXEC : 0), &room, &fd)) \
            return NEXT(function)(name, mode);                                          \
        return fd < 0 ? NULL : fdopen(fd, mode);                                        \
    }

/* clang-format off */
HOOK(int, open, const char *name, int flags, ...)
    OPEN_BODY(open, name, flags, READ_MODE(flags))
HOOK(int, open64, const char *name, int flags, ...)
    OPEN_BODY(open64, name, flags, READ_MODE(flags))
HOOK(int, openat, int at, const char *name, int flags, ...)
    OPEN_BODY(openat, at, name, flags, READ_MODE(flags))
HOOK(int, openat64, int at, const char *name, int flags, ...)
    OPEN_BODY(openat64, at, name, flags, READ_MODE(flags))
HOOK(int, __open_2, const char *name, int flags) OPEN_BODY(__open_2, name, flags)
HOOK(int, __open64_2, const char *name, int flags) OPEN_BODY(__open64_2, name, flags)
HOOK(int, __openat_2, int at, const char *name, int flags) OPEN_BODY(__openat_2, at, name, flags)
HOOK(int, __openat64_2, int at, const char *name, int flags)
    OPEN_BODY(__openat64_2, at, name, flags)
HOOK(FILE *, fopen, const char *name, const char *mode) FOPEN_BODY(fopen)
HOOK(FILE *, fopen64, const char *name, const char *mode) FOPEN_BODY(fopen64)

HOOK(DIR *, opendir, const char *name)
/* clang-format on */
{
    struct path room;

    name = path_contents(name, &room);
    return name ? NEXT(opendir)(name) : NULL;
}
