/* Lets Debian's libuuid, libnuma and CMocka, which were built for glibc, load on musl.  They call
 * glibc's checking variants of these functions.  They also ask for glibc's loader by name, so this
 * file is built under that name.  Nothing of ours links to it. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define WITH_REST(call)         \
    {                           \
        va_list rest;           \
        va_start(rest, format); \
        int result = call;      \
        va_end(rest);           \
        return result;          \
    }

/* clang-format off */
int __printf_chk(int level, const char *format, ...) WITH_REST(vprintf(format, rest))
int __fprintf_chk(FILE *to, int level, const char *format, ...)
    WITH_REST(vfprintf(to, format, rest))
int __asprintf_chk(char **to, int level, const char *format, ...)
    WITH_REST(vasprintf(to, format, rest))
int __sprintf_chk(char *to, int level, size_t room, const char *format, ...)
    WITH_REST(vsprintf(to, format, rest))
int __snprintf_chk(char *to, size_t size, int level, size_t room, const char *format, ...)
    WITH_REST(vsnprintf(to, size, format, rest))

int __vfprintf_chk(FILE *to, int level, const char *format, va_list rest)
/* clang-format on */
{
    return vfprintf(to, format, rest);
}

int __vasprintf_chk(char **to, int level, const char *format, va_list rest)
{
    return vasprintf(to, format, rest);
}

int __vsnprintf_chk(char *to, size_t size, int level, size_t room, const char *format, va_list rest)
{
    return vsnprintf(to, size, format, rest);
}

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    return memcpy(to, from, size);
}

void __longjmp_chk(sigjmp_buf to, int value)
{
    siglongjmp(to, value);
}
