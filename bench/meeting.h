/* Memory that the two sides of a benchmark share behind the library's back. It is a file, so it
 * also joins two hosts that are namespaces of one machine. */
#ifndef MEETING_H
#define MEETING_H

#include <stddef.h>
#include <time.h>

/* Keeps a variable clear of its neighbours, and of the prefetcher that pairs cache lines. */
#define OWN_LINE _Alignas(128)

enum { MEETING_NOTE_SIZE = 4096, MEETING_SPACE_SIZE = 8 << 20 };

void meeting_join(const char *path, int side);

/* Returns once both sides have called it, calling @meanwhile, if any, until then. */
void meeting_barrier(void (*meanwhile)(void));

/* Leaves a note for the other side, and fetches its note, of MEETING_NOTE_SIZE bytes at most. */
void meeting_swap(const void *mine, size_t my_size, void *theirs, size_t their_size);

/* Both sides bounce a bare cache line. Returns the seconds that it takes one way. */
double meeting_time_cache_line(void);

/* Zeroed memory for a back end to use as it likes. */
void *meeting_space(void);

static inline double seconds_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

#endif
