/* What differs among the C libraries that the library builds with: glibc from 2.28, and musl. */
#pragma once

#include <netinet/udp.h>
#include <string.h>

/* Old headers lack these.  Whether the kernel has them is found out at run time. */
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif

/* Processes can share a mutex only if they agree on LIBC_FAMILY.  ONLY_GLIBC is for what concerns
 * glibc's second names for functions, such as open64, which musl has as macros or not at all. */
#ifdef __GLIBC__
#define LIBC_FAMILY 0
#define ONLY_GLIBC(...) __VA_ARGS__
#else
#define LIBC_FAMILY 1
#define ONLY_GLIBC(...)
#endif

/* The meaning of the errno @error, which may or may not be put in @room. */
static inline const char *errno_text(int error, char *room, size_t size)
{
#ifdef __GLIBC__
    return strerror_r(error, room, size);
#else
    return strerror_r(error, room, size) ? "unknown error" : room;
#endif
}

/* GNU's basename(), which musl no longer declares. */
static inline const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}
