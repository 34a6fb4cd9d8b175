/* Message buffers with guard bytes on both sides, and patterns that depend on a seed and on the
 * position, so that a byte from the wrong message or the wrong place shows.
 */
#ifndef API_BUFFER_H
#define API_BUFFER_H

#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *data; /* for the library alone: see memory.h */
    size_t length;
    size_t lead; /* guard bytes before the data */
};

/* A blank buffer that starts @offset bytes into a cache line, or into a page if it is that long. */
struct buffer buffer_new(size_t length, size_t offset);
void buffer_fill(const struct buffer *buffer, uint64_t seed);

/* Checks that the first @filled bytes are the pattern, and that the rest and the guards are blank.
 */
void buffer_check(const struct buffer *buffer, uint64_t seed, size_t filled);

/* Overwrites the data first, which shows up a library that has yet to read it. */
void buffer_free(const struct buffer *buffer);

/* The same patterns in ordinary memory. */
void pattern_fill(void *host, size_t length, uint64_t seed);
void pattern_check(const void *host, size_t length, uint64_t seed);

/* The next number of the sequence that *@state stands for. */
uint64_t next_random(uint64_t *state);

#endif
