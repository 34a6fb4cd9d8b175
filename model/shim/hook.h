/* How the shim stands in front of the C library. */
#ifndef MODEL_SHIM_HOOK_H
#define MODEL_SHIM_HOOK_H

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>

/* Defines the exported symbol @name.  Its C name differs, so that the C library's own declaration,
 * with its attributes and redirections, does not apply. */
#define HOOK(type, name, ...)                                                            \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name); \
    type hook_##name(__VA_ARGS__)

/* The function that the hook @name hides.  It is looked up on first use, since other libraries
 * call hooks from their constructors. */
#define NEXT(name)                            \
    ((__typeof__(&hook_##name))({             \
        static void *_Atomic hidden;          \
        if (!hidden)                          \
            hidden = dlsym(RTLD_NEXT, #name); \
        (void *)hidden;                       \
    }))

/* Turns a negative errno into the C library's convention. */
static inline int64_t with_errno(int64_t result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

#endif
