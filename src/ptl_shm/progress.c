/* Finding the links that have work: a few hot ones are polled, and the peers of the rest set a bit
 * in the doorbell. */
#include "base/system.h"
#include "ptl_shm/link.h"

enum { ALWAYS_HOT = 2 };

#define LIVENESS_CHECK_INTERVAL (100 * MILLISECOND)

static void start_polling(struct shm_link *link)
{
    struct shm *shm = link->shm;
    unsigned at = 0;

    while (at < shm->hot_count && shm->hot[at] != link)
        at++;
    if (at == SHM_MAX_HOT)
        return;
    if (at == shm->hot_count)
        shm->hot[shm->hot_count++] = link;
    if (!load_relaxed(&link->in->polled))
        store_relaxed(&link->in->polled, true);
}

static unsigned progress_signalled_link(struct shm_link *link)
{
    if (!link || link->state == LINK_CONNECTING)
        return 0;
    if (load_acquire(&link->in->closed))
        return link_reap(link);
    if (link->state == LINK_BROKEN)
        return 0;
    start_polling(link);
    return link_drain_any(link);
}

static NOINLINE unsigned scan_doorbell(struct shm *shm)
{
    unsigned done = 0;

    for (uint64_t words = atomic_exchange(&shm->segment->doorbell_summary, 0); words;
         words &= words - 1) {
        unsigned word = __builtin_ctzll(words);

        for (uint64_t bits = atomic_exchange(&shm->segment->doorbell[word], 0); bits;
             bits &= bits - 1)
            done += progress_signalled_link(shm->by_index[word * 64 + __builtin_ctzll(bits)]);
    }
    return done;
}

static bool waits_for_reader(const struct shm_link *link)
{
    return !list_is_empty(&link->queue) || !list_is_empty(&link->chunking) ||
           !list_is_empty(&link->accepting) || !list_is_empty(&link->unread);
}

static unsigned progress_busy_link(struct shm_link *link)
{
    if (link->state != LINK_UP || load_acquire(&link->in->closed))
        return link_reap(link) || link->state == LINK_BROKEN;
    unsigned done = link_drain_any(link);

    done += link_write_pending(link);
    done += link_pull(link);
    if (!waits_for_reader(link) && list_is_empty(&link->fetching) && !link_has_arrivals(link)) {
        list_detach(&link->busy);
        link->stalled_since = 0;
        if (load_relaxed(&link->out->wants_room))
            store_relaxed(&link->out->wants_room, false);
    }
    return done;
}

static NOINLINE unsigned progress_busy_links(struct shm *shm)
{
    unsigned done = 0;

    list_for_each_safe(at, &shm->busy)
        done += progress_busy_link(container_of(at, struct shm_link, busy));
    return done;
}

unsigned shm_progress(struct transport *transport)
{
    struct shm *shm = shm_of(transport);
    unsigned done = 0;

    for (unsigned i = 0; i < shm->hot_count; i++) {
        struct shm_link *link = shm->hot[i];

        if (link_has_arrivals(link))
            done += link_drain(link);
        else if (!link_preown(link))
            link_prefetch_next_slot(link);
    }
    if (unlikely(load_relaxed(&shm->segment->doorbell_summary)))
        done += scan_doorbell(shm);
    if (unlikely(!list_is_empty(&shm->busy)))
        done += progress_busy_links(shm);
    return done;
}

unsigned shm_busy_poll(struct transport *transport, unsigned polls)
{
    struct shm *shm = shm_of(transport);
    unsigned count = shm->hot_count;

    if (!count || !list_is_empty(&shm->busy))
        return 0;
    for (unsigned i = 0; polls--; i = i + 1 < count ? i + 1 : 0) {
        struct shm_link *link = shm->hot[i];

        if (link_has_arrivals(link))
            return link_read_one(link);
        link_prefetch_payload(link);
        if (!link_preown(link))
            cpu_relax();
    }
    return 0;
}

/* The peer of a quiet link is told to use the doorbell.  The link is polled for one more round, in
 * case the peer was writing just then and missed the change. */
static void stop_polling_quiet_links(struct shm *shm)
{
    for (unsigned i = shm->hot_count; i-- > 0;) {
        struct shm_link *link = shm->hot[i];

        if (!load_relaxed(&link->in->polled)) {
            shm->hot[i] = shm->hot[--shm->hot_count];
            link_mark_busy(link);
        } else if (link->read == link->read_at_housekeeping && shm->hot_count > ALWAYS_HOT) {
            atomic_store(&link->in->polled, false);
        }
        link->read_at_housekeeping = link->read;
    }
}

/* For a caller whose passes are few and far between. */
static void hasten_references(struct shm *shm)
{
    list_for_each(at, &shm->busy) {
        struct shm_link *link = container_of(at, struct shm_link, busy);

        if (link->reference_delays)
            link->reference_delays =
                MIN(link->reference_delays + MOST_REFERENCE_DELAYS / 3, MOST_REFERENCE_DELAYS);
    }
}

unsigned shm_housekeep(struct transport *transport, uint64_t now)
{
    struct shm *shm = shm_of(transport);
    unsigned reaped = 0;

    stop_polling_quiet_links(shm);
    hasten_references(shm);
    if (shm->listener_paused)
        shm->listener_paused = !shm_listen(shm);
    if (now < shm->next_liveness_check)
        return 0;
    shm->next_liveness_check = now + LIVENESS_CHECK_INTERVAL;
    list_for_each_safe(at, &shm->links) {
        struct shm_link *link = container_of(at, struct shm_link, all);

        if (link_reap(link))
            reaped++;
        else if (link->state == LINK_UP && link_has_arrivals(link))
            link_mark_busy(link); /* its writer stopped before it set the doorbell */
    }
    return reaped;
}

uint64_t shm_prepare_sleep(struct transport *transport, struct pollfd *fds, unsigned *count)
{
    struct shm *shm = shm_of(transport);
    bool unsettled = false, may_pull = false;
    int state = cancel_disable();
    char datagram;

    for (unsigned i = 0; i < SHM_MAX_HOT && recv(shm->wakeup_fd, &datagram, 1, 0) >= 0; i++)
        continue;
    cancel_restore(state);
    list_for_each(at, &shm->busy) {
        struct shm_link *link = container_of(at, struct shm_link, busy);

        if (waits_for_reader(link))
            unsettled |= !atomic_exchange(&link->out->wants_room, true);
        may_pull |= link->process.pid && !list_is_empty(&link->fetching) &&
                    transfer_first(&link->fetching)->remote_address;
    }
    unsettled |= !atomic_exchange(&shm->segment->asleep, true);
    fds[(*count)++] = (struct pollfd){ .fd = shm->wakeup_fd, .events = POLLIN };
    /* Writers have no fence, and may miss a flag raised just now; see publish_control().  So the
     * first sleep after raising one is short. */
    return may_pull ? 20 * MICROSECOND : unsettled ? MILLISECOND : LIVENESS_CHECK_INTERVAL;
}

void shm_end_sleep(struct transport *transport)
{
    struct shm *shm = shm_of(transport);

    if (load_relaxed(&shm->segment->asleep))
        store_relaxed(&shm->segment->asleep, false);
}
