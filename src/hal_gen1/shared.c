#include "base/system.h"
#include "hal_gen1/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Change LAYOUT_CURRENT with struct gen1_shared or the relay's records. */
enum { LAYOUT_NONE, LAYOUT_IN_THE_MAKING, LAYOUT_CURRENT = 0x616e7902 };

#define SET_UP_TIMEOUT (10 * SECOND)

bool gen1_try_lock(pthread_mutex_t *mutex, _Atomic bool *holder_died)
{
    int error = pthread_mutex_trylock(mutex);

    if (likely(error != EOWNERDEAD))
        return !error;
    if (holder_died)
        atomic_store(holder_died, true);
    pthread_mutex_consistent(mutex);
    return true;
}

static void set_up_shared(struct gen1 *gen1)
{
    struct gen1_shared *shared = gen1->shared;
    pthread_mutexattr_t robust;

    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&shared->resetter, &robust);
    for (unsigned i = 0; i < MAX_SHARERS; i++)
        pthread_mutex_init(&shared->sharers[i].writer, &robust);
    pthread_mutexattr_destroy(&robust);
    gen1_flows_set_up(gen1);
    store_release(&shared->layout, LAYOUT_CURRENT);
}

static uint32_t await_set_up(struct gen1_shared *shared)
{
    uint64_t deadline = clock_now() + SET_UP_TIMEOUT;

    while (load_acquire(&shared->layout) == LAYOUT_IN_THE_MAKING && clock_now() < deadline)
        fd_wait(NULL, 0, MILLISECOND);
    return load_acquire(&shared->layout);
}

static struct gen1_shared *make_private_copy(void)
{
    struct gen1_shared *shared = aligned_alloc(CACHE_LINE, sizeof(*shared));

    return shared ? memset(shared, 0, sizeof(*shared)) : NULL;
}

enum status gen1_join(struct gen1 *gen1, struct failure *why)
{
    gen1->shared = gen1->sharers ? gen1_mapping(gen1, MAPPING_SHARED_PAGE) : make_private_copy();
    if (!gen1->shared)
        return fail(why, STATUS_NO_MEMORY, "out of memory");
    uint32_t layout = atomic_load(&gen1->shared->layout); /* read first: see map_outgoing_rings() */

    if (layout == LAYOUT_NONE &&
        atomic_compare_exchange_strong(&gen1->shared->layout, &layout, LAYOUT_IN_THE_MAKING))
        set_up_shared(gen1);
    if (await_set_up(gen1->shared) != LAYOUT_CURRENT)
        return fail(why, STATUS_DEVICE_FAILED,
                    "the process that opened this shared context of hfi1_%u first has stopped, or "
                    "uses another library",
                    gen1->unit.number);
    gen1_flows_release_all(gen1);
    gen1->watch.resets = atomic_load(&gen1->shared->resets);
    atomic_fetch_or(&gen1->shared->members, 1U << gen1->subcontext);
    return STATUS_OK;
}

void gen1_leave(struct gen1 *gen1)
{
    gen1_flows_release_all(gen1);
    atomic_fetch_and(&gen1->shared->members, ~(1U << gen1->subcontext));
    if (!gen1->sharers)
        free(gen1->shared);
}
