/* Time, chance, memory and messages. */
#ifndef MODEL_BASE_H
#define MODEL_BASE_H

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Times are in nanoseconds. */
#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

/* Exit statuses of the model's own. */
enum { EXIT_BROKEN_RULE = 123, EXIT_MODEL_FAILED = 125, EXIT_CANNOT_RUN, EXIT_NOT_FOUND };

int64_t clock_now(void);
uint64_t random_next(uint64_t *state);
/* For choices that depend on timing anyway; faults have their own sequences. */
unsigned random_below(unsigned limit);

/* Zeroed; ends the model on failure. */
void *allocate(size_t size);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void die(const char *format, ...);

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

#endif
