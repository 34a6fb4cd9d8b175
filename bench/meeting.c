#include "meeting.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PROBES = 9, TRIPS_PER_PROBE = 100 };

static struct {
    OWN_LINE atomic_ulong ball;
    OWN_LINE atomic_ulong arrivals;
    char notes[2][MEETING_NOTE_SIZE];
    _Alignas(4096) char space[MEETING_SPACE_SIZE];
} * shared;

static int my_side;

void meeting_join(const char *path, int side)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);

    if (fd < 0 || ftruncate(fd, sizeof(*shared)) ||
        (shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
            MAP_FAILED)
        err(1, "%s", path);
    close(fd);
    my_side = side;
}

void meeting_barrier(void (*meanwhile)(void))
{
    unsigned long both = (shared->arrivals++ | 1) + 1;

    while (shared->arrivals < both)
        if (meanwhile)
            meanwhile();
}

void meeting_swap(const void *mine, size_t my_size, void *theirs, size_t their_size)
{
    if (my_size > MEETING_NOTE_SIZE || their_size > MEETING_NOTE_SIZE)
        errx(1, "an address is over %d bytes", MEETING_NOTE_SIZE);
    memcpy(shared->notes[my_side], mine, my_size);
    meeting_barrier(NULL);
    memcpy(theirs, shared->notes[!my_side], their_size);
    meeting_barrier(NULL);
}

static void return_ball(void)
{
    unsigned long ball;

    do
        ball = atomic_load_explicit(&shared->ball, memory_order_acquire);
    while ((int)(ball & 1) != my_side);
    atomic_store_explicit(&shared->ball, ball + 1, memory_order_release);
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, since a side may arrive late or be preempted. */
double meeting_time_cache_line(void)
{
    double seconds[PROBES];

    for (int probe = 0; probe < PROBES; probe++) {
        double start = seconds_now();

        for (int trip = 0; trip < TRIPS_PER_PROBE; trip++)
            return_ball();
        seconds[probe] = seconds_now() - start;
    }
    qsort(seconds, PROBES, sizeof(*seconds), compare_doubles);
    return seconds[PROBES / 2] / TRIPS_PER_PROBE / 2;
}

void *meeting_space(void)
{
    return shared->space;
}
