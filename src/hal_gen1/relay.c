/* Receiving on a shared context, whose one header queue has the packets of all sharers.
 *
 * Whoever finds entries there copies each to a relay ring, of which every ordered pair of sharers
 * has one, and only then counts it in `relayed`.  No sharer keeps a pointer into the adapter's
 * memory, or writes where another does, so one that stops at any point holds nobody up: another
 * copies the same entry again, and the receiver merges its rings by entry number and skips the
 * repeat.  A packet for a full ring is dropped; if it was damaged, that is still reported.
 *
 * The lease keeps sharers from doing the same work twice, and their writes to the head registers
 * in order.  It is taken from a holder that has had it for too long.
 *
 * The descriptor is readable while the head register is behind the tail.  So a relay leaves the
 * last entry unreturned, and sleepers wake even if their packet has been copied before they look.
 */
#include "base/system.h"
#include "hal_gen1/queue.h"

#include <sched.h>
#include <string.h>

enum { RING_MAX = MIB, RELAY_BATCH = 64 };

#define LEASE_TIME (20 * MILLISECOND)
#define WAKING_TIME (2 * MILLISECOND) /* for a sleeping sharer to notice its packets */

/* Starts before `ring_wrap`, and may run on past it. */
struct record {
    uint64_t number;
    uint32_t length;
    uint16_t source;
    uint8_t status;
    bool congested;
    struct hal_header header;
    uint8_t payload[]; /* with HAL_RECEIVED only */
};

static uint32_t record_size(uint8_t status, uint32_t length)
{
    return sizeof(struct record) + (status == HAL_RECEIVED ? ALIGN_UP(length, 8) : 0);
}

static struct record *record_at(const struct gen1 *gen1, unsigned to, unsigned from,
                                uint32_t offset)
{
    size_t ring = to * gen1->sharers + from;

    return (void *)(gen1->relay.rings + ring * gen1->relay.ring_size + offset);
}

static uint32_t offset_after(const struct gen1_relay *relay, uint32_t offset, uint32_t size)
{
    return offset + size < relay->ring_wrap ? offset + size : 0;
}

uint32_t gen1_relay_mtu(const struct gen1 *gen1)
{
    return gen1->relay.ring_size - gen1->relay.ring_wrap - record_size(HAL_RECEIVED, 0);
}

static void release_received(struct gen1 *gen1)
{
    for (unsigned from = 0; from < gen1->sharers; from++)
        store_release(&gen1_self(gen1)->heads[from], gen1->relay.heads[from]);
    gen1->relay.has_unreleased = false;
}

/* The driver maps a page of the rings when this process first touches it, and from Linux 6.2 a
 * write is answered with SIGSEGV.  A page that has been read stays mapped, through resets too. */
static void map_outgoing_rings(const struct gen1 *gen1)
{
    for (unsigned to = 0; to < gen1->sharers; to++) {
        const volatile uint8_t *ring = (void *)record_at(gen1, to, gen1->subcontext, 0);

        for (uint32_t offset = 0; offset < gen1->relay.ring_size; offset += HAL_PAGE)
            (void)ring[offset];
        (void)ring[gen1->relay.ring_size - 1]; /* a ring may start in mid-page */
    }
}

void gen1_relay_init(struct gen1 *gen1)
{
    struct gen1_relay *relay = &gen1->relay;
    size_t share = (size_t)gen1->queue.eager_count * gen1->queue.eager_size / gen1->sharers;

    relay->rings = gen1_mapping(gen1, MAPPING_SHARED_BUFFERS);
    relay->ring_size = MIN(share, RING_MAX) / BLOCK * BLOCK;
    relay->ring_wrap = relay->ring_size - MIN(relay->ring_size / 4, 16 * KIB);
    map_outgoing_rings(gen1);
    /* Skips the records in the rings: they were meant for an earlier process with this
     * subcontext. */
    for (unsigned from = 0; from < gen1->sharers; from++)
        relay->heads[from] = load_acquire(&gen1_self(gen1)->tails[from]);
    release_received(gen1);
}

/* Returns the value to end the lease with, or 0. */
static uint64_t lease_take(struct gen1_shared *shared)
{
    uint64_t held = atomic_load(&shared->lease), now = clock_now();

    if (held && now - held < LEASE_TIME)
        return 0;
    return atomic_compare_exchange_strong(&shared->lease, &held, now) ? now : 0;
}

static void lease_end(struct gen1_shared *shared, uint64_t lease)
{
    atomic_compare_exchange_strong(&shared->lease, &lease, 0);
}

/* Moves this process's view of the queue to where the sharers are.  False during a reset. */
static bool catch_up(struct gen1 *gen1)
{
    uint64_t relayed = load_acquire(&gen1->shared->relayed), position = relayed & ~COUNT_CLOSED;

    if (position != gen1->relay.position) {
        gen1->relay.position = position;
        gen1_queue_seek(&gen1->queue, position);
    }
    return relayed == position;
}

uint64_t gen1_relay_end(struct gen1 *gen1)
{
    uint32_t waiting;

    do {
        catch_up(gen1);
        waiting = gen1_queue_count_waiting(gen1);
    } while ((atomic_load(&gen1->shared->relayed) & ~COUNT_CLOSED) != gen1->relay.position);
    return gen1->relay.position + waiting;
}

static unsigned addressee(const struct gen1 *gen1, struct hal_packet *packet)
{
    unsigned to = packet->header->device[BTH_FLOW_AND_SUBCONTEXT] % MAX_SHARERS;

    if (to < gen1->sharers &&
        (packet->status != HAL_RECEIVED || packet->length <= gen1_relay_mtu(gen1)))
        return to;
    if (packet->status != HAL_DAMAGED)
        packet->status = HAL_BAD_HEADER;
    return gen1->subcontext;
}

/* Copies @packet to its ring, and moves @tail past it if there is room. */
static bool copy_to_ring(struct gen1 *gen1, unsigned to, const struct hal_packet *packet,
                         uint32_t *tail)
{
    uint32_t head = load_acquire(&gen1->shared->sharers[to].heads[gen1->subcontext]);
    uint32_t size = record_size(packet->status, packet->length);
    uint32_t next = offset_after(&gen1->relay, *tail, size);

    if (*tail < head ? *tail + size >= head : next == head)
        return false;
    struct record *record = record_at(gen1, to, gen1->subcontext, *tail);

    *record = (struct record){ gen1->relay.position, packet->length,    packet->source,
                               packet->status,       packet->congested, *packet->header };
    if (packet->status == HAL_RECEIVED && packet->length)
        memcpy(record->payload, packet->payload, packet->length);
    *tail = next;
    return true;
}

/* False if the entry was left for later, or another sharer has dealt with it. */
static bool relay_packet(struct gen1 *gen1, struct hal_packet *packet)
{
    struct gen1_shared *shared = gen1->shared;
    uint64_t position = gen1->relay.position;
    unsigned to = addressee(gen1, packet);
    _Atomic uint32_t *published = &shared->sharers[to].tails[gen1->subcontext];
    uint32_t tail = load_relaxed(published);

    if (!copy_to_ring(gen1, to, packet, &tail)) {
        if (to == gen1->subcontext)
            return false;
        if (packet->status == HAL_DAMAGED)
            atomic_store(&shared->sharers[to].missed_damage, true);
    }
    /* The adapter cannot have reused an entry that is still uncounted, so the copy is sound. */
    atomic_thread_fence(memory_order_acquire);
    if (load_relaxed(&shared->relayed) != position)
        return false;
    store_release(published, tail);
    return atomic_compare_exchange_strong(&shared->relayed, &position, position + 1);
}

static void relay_batch(struct gen1 *gen1, uint64_t lease)
{
    struct gen1_shared *shared = gen1->shared;
    struct gen1_queue *queue = &gen1->queue;
    uint64_t first = gen1->relay.position;

    queue->eager_head = load_relaxed(&shared->eager_head);
    queue->owed = 0;
    store_relaxed(&shared->relayed_at, lease);
    for (; gen1->relay.position < first + RELAY_BATCH; gen1->relay.position++) {
        struct gen1_queue before = *queue;
        struct hal_packet packet;

        if (!gen1_queue_take(queue, &packet) || !relay_packet(gen1, &packet)) {
            *queue = before;
            break;
        }
    }
    if (queue->owed && atomic_load(&shared->lease) == lease) {
        gen1_queue_give_back(gen1, true);
        store_relaxed(&shared->eager_head, queue->eager_head);
    }
    queue->owed = 0;
}

static void relay_arrivals(struct gen1 *gen1)
{
    if (!catch_up(gen1) || !gen1_queue_has_packet(&gen1->queue))
        return;
    uint64_t lease = lease_take(gen1->shared);

    if (!lease)
        return;
    if (catch_up(gen1))
        relay_batch(gen1, lease);
    lease_end(gen1->shared, lease);
}

/* Takes the earliest record of all rings, if its number is below @limit. */
static const struct record *next_record(struct gen1 *gen1, uint64_t limit)
{
    struct gen1_relay *relay = &gen1->relay;
    const struct record *earliest = NULL;
    uint32_t *head = NULL;

    for (unsigned from = 0; from < gen1->sharers; from++) {
        if (relay->heads[from] == load_acquire(&gen1_self(gen1)->tails[from]))
            continue;
        const struct record *record = record_at(gen1, gen1->subcontext, from, relay->heads[from]);

        if (record->number < limit) {
            limit = record->number;
            earliest = record;
            head = &relay->heads[from];
        }
    }
    if (earliest) {
        *head = offset_after(relay, *head, record_size(earliest->status, earliest->length));
        relay->has_unreleased = true;
    }
    return earliest;
}

unsigned gen1_relay_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    struct gen1 *gen1 = gen1_of(hal);
    _Atomic bool *missed_damage = &gen1_self(gen1)->missed_damage;
    static const struct hal_header unknown;
    const struct record *record;
    unsigned count = 0;

    if (gen1->relay.has_unreleased)
        release_received(gen1);
    gen1_sdma_reap(gen1);
    gen1_check_for_events(gen1);
    relay_arrivals(gen1);
    /* All records numbered below `limit` are in their rings, so none can be overtaken. */
    uint64_t limit = load_acquire(&gen1->shared->relayed) & ~COUNT_CLOSED;

    if (max && load_relaxed(missed_damage) && atomic_exchange(missed_damage, false))
        packets[count++] = (struct hal_packet){ .header = &unknown, .status = HAL_DAMAGED };
    while (count < max && (record = next_record(gen1, limit))) {
        if (record->number < gen1->relay.wanted)
            continue;
        gen1->relay.wanted = record->number + 1;
        packets[count++] = (struct hal_packet){
            .header = &record->header,
            .payload = record->status == HAL_RECEIVED ? record->payload : NULL,
            .length = record->length,
            .source = record->source,
            .status = record->status,
            .congested = record->congested,
        };
    }
    gen1->relay.drained = count < max ? limit : gen1->relay.wanted;
    return count;
}

static bool has_unread_records(const struct gen1 *gen1, unsigned to)
{
    struct gen1_sharer *sharer = &gen1->shared->sharers[to];

    for (unsigned from = 0; from < gen1->sharers; from++) {
        if (atomic_load(&sharer->tails[from]) != atomic_load(&sharer->heads[from]))
            return true;
    }
    return false;
}

static bool a_sharer_is_being_woken(const struct gen1 *gen1, uint64_t now)
{
    if (now - load_relaxed(&gen1->shared->relayed_at) > WAKING_TIME)
        return false;
    for (unsigned to = 0; to < gen1->sharers; to++) {
        if (load_relaxed(&gen1->shared->members) >> to & 1 && has_unread_records(gen1, to))
            return true;
    }
    return false;
}

bool gen1_relay_prepare_sleep(struct gen1 *gen1)
{
    release_received(gen1);
    relay_arrivals(gen1);
    if (has_unread_records(gen1, gen1->subcontext))
        return false;
    uint64_t lease = lease_take(gen1->shared);
    bool is_quiet = lease && catch_up(gen1) && !a_sharer_is_being_woken(gen1, lease);

    if (is_quiet)
        gen1_queue_give_back_all(gen1);
    if (lease)
        lease_end(gen1->shared, lease);
    if (!is_quiet)
        sched_yield(); /* the descriptor stays readable until another sharer has run */
    return !has_unread_records(gen1, gen1->subcontext);
}

bool gen1_relay_pause(struct gen1 *gen1)
{
    uint64_t lease = lease_take(gen1->shared);

    if (!lease)
        return false;
    atomic_fetch_or(&gen1->shared->relayed, COUNT_CLOSED);
    catch_up(gen1);
    lease_end(gen1->shared, lease);
    return true;
}

void gen1_relay_resume(struct gen1 *gen1, bool emptied)
{
    struct gen1_shared *shared = gen1->shared;
    uint64_t position = atomic_load(&shared->relayed) & ~COUNT_CLOSED;

    if (emptied) {
        /* Numbers only grow: go to the next that stands for the first entry and sequence. */
        uint64_t period = (uint64_t)gen1->driver.info.rcvhdrq_cnt * RHF_SEQUENCES;

        position = ALIGN_UP(position, period);
        store_relaxed(&shared->eager_head, 0);
    }
    atomic_store(&shared->relayed, position);
    catch_up(gen1);
}
