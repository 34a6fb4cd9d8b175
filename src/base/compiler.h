/* What the library asks of the compiler and the CPU beyond C11. */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
              "the wire and the rings assume a 64-bit little-endian host");

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
/* Inlines all that a function calls, except what is NOINLINE or COLD. */
#define FLATTEN __attribute__((flatten))
#define COLD __attribute__((cold, noinline))
#define PRINTF_LIKE(fmt, first) __attribute__((format(printf, fmt, first)))

#if defined(__SANITIZE_ADDRESS__)
#define HAS_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#define HAS_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define HAS_ADDRESS_SANITIZER 0
#endif

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ALIGN_UP(n, to) (((n) + (to)-1) / (to) * (to))
#define container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

#define load_relaxed(ptr) atomic_load_explicit(ptr, memory_order_relaxed)
#define load_acquire(ptr) atomic_load_explicit(ptr, memory_order_acquire)
#define store_relaxed(ptr, value) atomic_store_explicit(ptr, value, memory_order_relaxed)
#define store_release(ptr, value) atomic_store_explicit(ptr, value, memory_order_release)

#define prefetch_for_write(ptr) __builtin_prefetch(ptr, 1)

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

enum { CACHE_LINE = 64, KIB = 1024, MIB = 1024 * 1024 };

/* Whether wrapping counter @a is behind @b.  They must be under 2^31 apart. */
static inline bool serial_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}
