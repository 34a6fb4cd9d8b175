/* A buffer longer than 4 GiB that takes little memory.  It needs CMocka's header first. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define FOUR_GIB (UINT64_C(1) << 32)

enum { PIECE = 16 << 20 };

/* 4 GiB and one piece more.  All pieces but the first and the last are the same memory. */
static inline uint8_t *map_long_buffer(void)
{
    int fd = memfd_create("piece", MFD_CLOEXEC);
    uint8_t *buffer = mmap(NULL, FOUR_GIB + PIECE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    assert_true(fd >= 0 && !ftruncate(fd, PIECE) && buffer != MAP_FAILED);
    for (uint64_t at = PIECE; at < FOUR_GIB; at += PIECE)
        assert_ptr_equal(
            mmap(buffer + at, PIECE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0),
            buffer + at);
    close(fd);
    return buffer;
}
