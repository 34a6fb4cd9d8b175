/* Starting and ending, again and again. unload.c has the library unloaded. */
#include <malloc.h>

#include "support.h"

enum { CYCLES = 200, WARMING_CYCLES = 20 };

CASE(life_init_is_counted_and_works_again, 2, BARE)
{
    for (int round = 0; round < 3; round++) {
        start_library();
        join(rank);
        OK(psm2_finalize());
        exchange(rank, round);
        leave(rank);
        REPORTS(psm2_finalize(), PSM2_INIT_NOT_INIT);
    }
}

/* A thread is listed for a moment after it has been joined. */
static void await_thread_count(int count)
{
    note("waiting for threads to end");
    while (count_entries("/proc/self/task") > count)
        pause_for(MILLISECOND);
}

static void cycle_without_leaks(struct rank *rank, void (*cycle)(struct rank *rank, int number))
{
    const int descriptors = count_entries("/proc/self/fd");
    const int threads = count_entries("/proc/self/task");
    const int64_t start = now();
    int64_t heap = 0, mapped = 0;

    mallopt(M_ARENA_MAX, 1); /* or a thread's first allocation maps 64 MiB */
    for (int number = 0; number < CYCLES; number++) {
        if (number == WARMING_CYCLES) {
            heap = heap_bytes();
            mapped = proc_bytes("/proc/self/status", "VmSize:");
        }
        cycle(rank, number);
    }
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    await_thread_count(threads);
    if (rank->index)
        return;
    check_time("200 cycles", start, 60 * SECOND);
    check_memory("the heap's growth", heap_bytes() - heap, 32 * KIB);
    check_memory("the mappings' growth", proc_bytes("/proc/self/status", "VmSize:") - mapped,
                 2 * MIB);
}

static void cycle_together(struct rank *rank, int number)
{
    join(rank);
    if (rank->index == number % 2)
        send_blocking(rank, !rank->index, numbered(number, 200003));
    else
        receive_blocking(rank, !rank->index, numbered(number, 200003));
    leave(rank);
}

CASE(life_cycles_together_leak_nothing, 2, BARE)
{
    cycle_without_leaks(rank, cycle_together);
}

/* Whenever one rank needs an answer, the other has just left the library. */
static void cycle_in_turns(struct rank *rank, int number)
{
    open_endpoint(rank);
    for (int turn = 0; turn < 2; turn++) {
        if (rank->index == turn)
            connect_rank(rank, !turn);
        else
            progress(rank);
        barrier_away(rank);
    }
    if (rank->index == 0)
        send_blocking(rank, 1, numbered(number, SMALL));
    else
        receive_blocking(rank, 0, numbered(number, SMALL));
    for (int turn = 0; turn < 2; turn++) {
        barrier_away(rank);
        if (rank->index == turn)
            close_endpoint(rank);
    }
}

CASE(life_cycles_in_turns_leak_nothing, 2, BARE)
{
    start_library();
    cycle_without_leaks(rank, cycle_in_turns);
    OK(psm2_finalize());
}
