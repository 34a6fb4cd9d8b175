/* Open MPI, libfabric and Intel MPI look for an Omni-Path adapter before they try libpsm2.
 * Preloaded, this answers their few questions, and only on a host that has no adapter, real or
 * modelled: each call goes to the next library first. The device file itself can be neither opened
 * nor stat'ed, which is how libpsm2 knows better. Where udev has renamed an adapter, it leads Open
 * MPI to the real ports. */

/* These would rename or inline the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE

#include "shim.h"
#include "platform.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* What fortified programs call for an open() without a mode. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
const char *__asan_default_options(void);

#define HOOKS(X) \
    X(glob) X(fopen) X(open) ONLY_GLIBC(X(glob64) X(fopen64) X(open64) X(__open_2) X(__open64_2))

/* Another library's constructor may call a hook before ours has run. */
#define DEFINE_NEXT(name)                                        \
    static __typeof__(&(name)) next_##name(void)                 \
    {                                                            \
        static __typeof__(&(name)) _Atomic next;                 \
        if (!next)                                               \
            next = (__typeof__(&(name)))dlsym(RTLD_NEXT, #name); \
        return next;                                             \
    }
HOOKS(DEFINE_NEXT)

/* open() may be called from a signal handler, and dlsym() may not. */
__attribute__((constructor)) static void find_next_functions(void)
{
#define FIND_NEXT(name) next_##name();
    HOOKS(FIND_NEXT)
}

#define UNIT "/sys/class/infiniband/hfi1_0"
#define PORT_STATES "/sys/class/infiniband/hfi1_*/ports/*/state"
/* The same, however udev has named the adapters: only their ports have an sl2sc table. */
#define RENAMED_PORT_STATES "/sys/class/infiniband/*/ports/*/sl2sc/../state"

enum { PATTERN_MAX = 256 };

struct answer {
    const char *question, *answer;
};

static const struct answer matches[] = {
    { "/dev/hfi1_[0-9]", "/dev/hfi1_0" },
    { "/dev/hfi[0-9]_[0-9]", "/dev/hfi1_0" },
    { PORT_STATES, UNIT "/ports/1/state" },
    { 0 },
};

static const struct answer contents[] = {
    { UNIT "/ports/1/state", "4: ACTIVE\n" },
    { UNIT "/nctxts", "256\n" },
    { UNIT "/nfreectxts", "256\n" },
    { 0 },
};

/* Asks every preloaded library, before or behind this one. */
static bool adapter_present(void)
{
    int saved_errno = errno;
    glob_t found = { 0 };
    bool present = glob("/dev/hfi1_[0-9]*", 0, NULL, &found) == 0;

    globfree(&found);
    errno = saved_errno;
    return present;
}

static const char *look_up(const struct answer *table, const char *question)
{
    for (; table->question; table++)
        if (!strcmp(question, table->question))
            return adapter_present() ? NULL : table->answer;
    return NULL;
}

static _Atomic bool mtl_psm2_looked;

bool mtl_psm2_has_looked(void)
{
    return mtl_psm2_looked;
}

/* No other client uses the first of the patterns. */
static void note_pattern(const char *pattern)
{
    if (!strcmp(pattern, matches[0].question))
        mtl_psm2_looked = true;
}

/* False unless @pattern asks for the ports of an adapter that is present. Keeps the directory that
 * psm2-model, in front of this library, puts before it. */
static bool rename_ports(const char *pattern, char renamed[PATTERN_MAX])
{
    const char *tail = strstr(pattern, PORT_STATES);

    return tail && !strcmp(tail, PORT_STATES) && adapter_present() &&
           snprintf(renamed, PATTERN_MAX, "%.*s%s", (int)(tail - pattern), pattern,
                    RENAMED_PORT_STATES) < PATTERN_MAX;
}

/* GLOB_NOCHECK makes the C library return the path, in memory that globfree() knows. */
#define DEFINE_GLOB(name)                                                                        \
    int name(const char *pattern, int flags, int (*errfunc)(const char *, int), name##_t *pglob) \
    {                                                                                            \
        char renamed[PATTERN_MAX];                                                               \
        int result = next_##name()(pattern, flags, errfunc, pglob);                              \
        if (result == GLOB_NOMATCH && rename_ports(pattern, renamed))                            \
            return next_##name()(renamed, flags, errfunc, pglob);                                \
        const char *match = result == GLOB_NOMATCH ? look_up(matches, pattern) : NULL;           \
        note_pattern(pattern);                                                                   \
        return match ? next_##name()(match, flags | GLOB_NOCHECK, NULL, pglob) : result;         \
    }
DEFINE_GLOB(glob)
ONLY_GLIBC(DEFINE_GLOB(glob64))

/* Returns a descriptor that reads as @text. Unlike a file, a pipe is not subject to ulimit -f. */
static int open_text(const char *text, int flags)
{
    int ends[2];

    if (pipe2(ends, flags & O_CLOEXEC))
        return -1;
    bool written = write(ends[1], text, strlen(text)) >= 0;
    close(ends[1]);
    if (written)
        return ends[0];
    close(ends[0]);
    return -1;
}

/* Passes on the result @fd of an open(), unless that missed a file whose contents we know. */
static int or_answer(int fd, const char *path, int flags)
{
    if (fd >= 0 || errno != ENOENT || (flags & O_ACCMODE) != O_RDONLY)
        return fd;
    const char *text = look_up(contents, path);
    return text ? open_text(text, flags) : fd;
}

#define DEFINE_OPEN(name)                                                      \
    int name(const char *file, int oflag, ...)                                 \
    {                                                                          \
        bool has_mode = (oflag & O_CREAT) || (oflag & O_TMPFILE) == O_TMPFILE; \
        va_list rest;                                                          \
        va_start(rest, oflag);                                                 \
        mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                     \
        va_end(rest);                                                          \
        return or_answer(next_##name()(file, oflag, mode), file, oflag);       \
    }
#define DEFINE_FORTIFIED_OPEN(name)                                \
    int name(const char *path, int flags)                          \
    {                                                              \
        return or_answer(next_##name()(path, flags), path, flags); \
    }
DEFINE_OPEN(open)
ONLY_GLIBC(DEFINE_OPEN(open64) DEFINE_FORTIFIED_OPEN(__open_2) DEFINE_FORTIFIED_OPEN(__open64_2))

static FILE *or_answer_stream(FILE *stream, const char *path, const char *mode)
{
    if (stream || errno != ENOENT || mode[0] != 'r' || strchr(mode, '+'))
        return stream;
    int fd = or_answer(-1, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && !(stream = fdopen(fd, "r")))
        close(fd);
    return stream;
}

#define DEFINE_FOPEN(name)                                                        \
    FILE *name(const char *filename, const char *modes)                           \
    {                                                                             \
        return or_answer_stream(next_##name()(filename, modes), filename, modes); \
    }
DEFINE_FOPEN(fopen)
ONLY_GLIBC(DEFINE_FOPEN(fopen64))

/* A program built with AddressSanitizer refuses to start behind any preloaded library, for fear
 * that it replaces malloc(). Ours do not. */
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
