#include "buffer.h"

#include <string.h>

#include "check.h"
#include "memory.h"

enum { LINE = 64, PAGE = 4096, PIECE = 32768, BLANK = 0xe5 };

uint64_t next_random(uint64_t *state)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = (*state ^ *state >> 32) * UINT64_C(0xd6e8feb86659fd93);

    return mixed ^ mixed >> 32;
}

static size_t piece_of(size_t left)
{
    return left < PIECE ? left : PIECE;
}

/* Writes the pattern's bytes from @at, a multiple of PIECE, rounding @length up to whole words. */
static void make_piece(uint64_t *words, size_t at, size_t length, uint64_t seed)
{
    uint64_t state = next_random(&seed) ^ at;

    for (size_t i = 0; i * sizeof(*words) < length; i++)
        words[i] = next_random(&state);
}

static void compare(const void *actual, const void *expected, size_t length, ptrdiff_t at)
{
    const uint8_t *found = actual, *wanted = expected;
    size_t i = 0;

    if (!memcmp(actual, expected, length))
        return;
    while (i + 1 < length && found[i] == wanted[i])
        i++;
    FAIL("byte %td is %#x, not %#x (blank is %#x)", at + (ptrdiff_t)i, found[i], wanted[i], BLANK);
}

void pattern_fill(void *host, size_t length, uint64_t seed)
{
    uint64_t words[PIECE / sizeof(uint64_t)];

    CHECK(length <= PIECE);
    make_piece(words, 0, length, seed);
    memcpy(host, words, length);
}

void pattern_check(const void *host, size_t length, uint64_t seed)
{
    uint8_t expected[PIECE];

    pattern_fill(expected, length, seed);
    if (length)
        compare(host, expected, length, 0);
}

static void blank(uint8_t *memory, size_t length)
{
    uint8_t blanks[PIECE];

    memset(blanks, BLANK, piece_of(length));
    for (size_t at = 0; at < length; at += PIECE)
        memory_write(memory + at, blanks, piece_of(length - at));
}

static void check_blank(const struct buffer *buffer, ptrdiff_t from, size_t length)
{
    uint8_t blanks[PIECE], found[PIECE];

    memset(blanks, BLANK, piece_of(length));
    for (size_t at = 0; at < length; at += PIECE) {
        memory_read(found, buffer->data + from + at, piece_of(length - at));
        compare(found, blanks, piece_of(length - at), from + (ptrdiff_t)at);
    }
}

struct buffer buffer_new(size_t length, size_t offset)
{
    const size_t alignment = length < PAGE ? LINE : PAGE, lead = alignment + offset;
    uint8_t *memory = memory_new(lead + length + LINE, alignment);

    blank(memory, lead + length + LINE);
    return (struct buffer){ memory + lead, length, lead };
}

void buffer_fill(const struct buffer *buffer, uint64_t seed)
{
    uint64_t words[PIECE / sizeof(uint64_t)];

    for (size_t at = 0; at < buffer->length; at += PIECE) {
        make_piece(words, at, piece_of(buffer->length - at), seed);
        memory_write(buffer->data + at, words, piece_of(buffer->length - at));
    }
}

void buffer_check(const struct buffer *buffer, uint64_t seed, size_t filled)
{
    uint64_t expected[PIECE / sizeof(uint64_t)], found[PIECE / sizeof(uint64_t)];

    CHECK(filled <= buffer->length);
    for (size_t at = 0; at < filled; at += PIECE) {
        make_piece(expected, at, piece_of(filled - at), seed);
        memory_read(found, buffer->data + at, piece_of(filled - at));
        compare(found, expected, piece_of(filled - at), (ptrdiff_t)at);
    }
    check_blank(buffer, -(ptrdiff_t)buffer->lead, buffer->lead);
    check_blank(buffer, (ptrdiff_t)filled, buffer->length - filled + LINE);
}

void buffer_free(const struct buffer *buffer)
{
    blank(buffer->data, buffer->length);
    memory_free(buffer->data - buffer->lead);
}
