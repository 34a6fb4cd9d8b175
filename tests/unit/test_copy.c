/* Copies of every small size and alignment, which must touch nothing beyond their ends. */
#include "support/unit.h"

#include "base/copy.h"

#include <sys/mman.h>
#include <unistd.h>

enum { LONGEST = 9 * CACHE_LINE, MARGIN = CACHE_LINE, SPAN = LONGEST + 3 * MARGIN };

typedef void copy_function(void *restrict to, const void *restrict from, size_t length);

static uint8_t *page, *page_end; /* random bytes, between two pages that cannot be read */

static int map_source(void **state)
{
    size_t size = sysconf(_SC_PAGESIZE);
    uint8_t *pages = mmap(NULL, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t random = 1;

    (void)state;
    if (pages == MAP_FAILED || mprotect(pages + size, size, PROT_READ | PROT_WRITE))
        return -1;
    page = pages + size;
    page_end = page + size;
    for (size_t i = 0; i < size; i++)
        page[i] = 1 + random_below(&random, UINT8_MAX);
    return 0;
}

static void check_copy(copy_function *copy, size_t to_offset, const uint8_t *from, size_t length)
{
    alignas(CACHE_LINE) uint8_t got[SPAN] = { 0 };
    uint8_t expected[SPAN] = { 0 };

    memcpy(expected + MARGIN + to_offset, from, length);
    copy(got + MARGIN + to_offset, from, length);
    assert_int_equal(memcmp(got, expected, SPAN), 0);
}

static void check_all_sources(copy_function *copy, size_t to_offset)
{
    for (size_t length = 0; length <= LONGEST; length++) {
        for (size_t from_offset = 0; from_offset < 16; from_offset++)
            check_copy(copy, to_offset, page + from_offset, length);
        check_copy(copy, to_offset, page_end - length, length);
    }
}

static void call_copy_bytes(void *restrict to, const void *restrict from, size_t length)
{
    copy_bytes(to, from, length);
}

static void copy_bytes_and_copy_long__at_every_size_and_alignment(void **state)
{
    (void)state;
    copy_bytes(NULL, NULL, 0);
    for (size_t to_offset = 0; to_offset < 32; to_offset++) {
        check_all_sources(call_copy_bytes, to_offset);
        check_all_sources(copy_long, to_offset);
    }
}

static void call_copy_piece(void *restrict to, const void *restrict from, size_t length)
{
    copy_piece(to, from, length, 0);
}

static void copy_piece__at_every_size_and_alignment(void **state)
{
    (void)state;
    for (size_t to_offset = 0; to_offset < 32; to_offset++)
        check_all_sources(call_copy_piece, to_offset);
}

static void copy_non_temporal__at_every_size_and_source_alignment(void **state)
{
    (void)state;
    check_all_sources(copy_non_temporal, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copy_bytes_and_copy_long__at_every_size_and_alignment),
        cmocka_unit_test(copy_piece__at_every_size_and_alignment),
        cmocka_unit_test(copy_non_temporal__at_every_size_and_source_alignment),
    };

    return cmocka_run_group_tests(tests, map_source, NULL);
}
