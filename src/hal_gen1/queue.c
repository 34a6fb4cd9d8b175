#include "hal_gen1/queue.h"

enum { MARKS = 32 }; /* the number of entries is a multiple of this */

/* If the number of entries is a multiple of RHF_SEQUENCES, an entry from the previous lap has the
 * awaited sequence number, so only the tail register shows what is new. */
static bool always_needs_tail(const struct gen1 *gen1)
{
    return gen1_driver_has(&gen1->driver, HFI1_CAP_DMA_RTAIL) ||
           gen1->driver.info.rcvhdrq_cnt % RHF_SEQUENCES == 0;
}

/* Uses the tail register, because its copy in memory is unreliable: a reset leaves it stale, and
 * RECV_CTRL zeroes it under a running queue. */
void gen1_queue_follow_tail(struct gen1 *gen1)
{
    gen1->queue.tail = &gen1->registers[ur_rcvhdrtail];
    if (!gen1->sharers)
        gen1->ops.receive = gen1_receive_by_tail;
}

void gen1_queue_init(struct gen1 *gen1)
{
    const struct hfi1_ctxt_info *info = &gen1->driver.info;
    struct gen1_queue *queue = &gen1->queue;

    *queue = (struct gen1_queue){
        .entries = gen1_mapping(gen1, MAPPING_HEADERS),
        .eager = gen1_mapping(gen1, MAPPING_EAGER),
        .entry_size = info->rcvhdrq_entsize,
        .size = info->rcvhdrq_cnt * info->rcvhdrq_entsize,
        .mark_step = info->rcvhdrq_cnt / MARKS * info->rcvhdrq_entsize,
        .eager_size = info->rcvegr_size,
        .eager_count = info->egrtids,
    };
    if (always_needs_tail(gen1) || gen1->watch.resets)
        gen1_queue_follow_tail(gen1);
    gen1_queue_restart(queue);
}

void gen1_queue_seek(struct gen1_queue *queue, uint64_t taken)
{
    queue->offset = taken * queue->entry_size % queue->size;
    queue->sequence = taken % RHF_SEQUENCES + 1;
    queue->mark = (queue->offset / queue->mark_step + 1) * queue->mark_step;
}

void gen1_queue_restart(struct gen1_queue *queue)
{
    gen1_queue_seek(queue, 0);
    queue->eager_head = queue->owed = 0;
    queue->laps += 2; /* past whatever was waiting */
}

/* The adapter writes the RHF last, so this load makes header and payload visible. */
static ALWAYS_INLINE uint64_t load_rhf(const uint8_t *entry_end)
{
    return load_acquire((const _Atomic uint64_t *)(const void *)entry_end - 1);
}

/* Whether the latest entries taken bear a whole cycle of sequence numbers. */
static bool shows_sequence(const struct gen1_queue *queue)
{
    uint32_t end = queue->offset, sequence = queue->sequence;

    for (unsigned i = 0; i < RHF_SEQUENCES; i++, end -= queue->entry_size) {
        end = end ? end : queue->size;
        sequence = sequence == 1 ? RHF_SEQUENCES : sequence - 1;
        if (rhf_sequence(load_rhf(queue->entries + end)) != sequence)
            return false;
    }
    return true;
}

void gen1_queue_try_sequence(struct gen1 *gen1)
{
    if (!gen1->queue.tail || always_needs_tail(gen1) || !shows_sequence(&gen1->queue))
        return;
    gen1->queue.tail = NULL;
    if (!gen1->sharers)
        gen1->ops.receive = gen1_receive_by_sequence;
}

static ALWAYS_INLINE bool peek_entry(const struct gen1_queue *queue, bool by_tail, uint64_t *rhf)
{
    if (by_tail) {
        if ((uint32_t)*queue->tail * 4 == queue->offset)
            return false;
        atomic_thread_fence(memory_order_acquire);
    }
    *rhf = load_rhf(queue->entries + (queue->offset + queue->entry_size));
    return by_tail || rhf_sequence(*rhf) == queue->sequence;
}

static ALWAYS_INLINE void advance_queue(struct gen1_queue *queue)
{
    queue->sequence = queue->sequence == RHF_SEQUENCES ? 1 : queue->sequence + 1;
    queue->offset += queue->entry_size;
    if (unlikely(queue->offset == queue->mark)) {
        if (queue->offset == queue->size) {
            queue->offset = 0;
            queue->laps++;
        }
        queue->mark = queue->offset + queue->mark_step;
        queue->owed |= OWED_ENTRIES;
    }
}

static ALWAYS_INLINE void find_payload(struct gen1_queue *queue, uint64_t rhf,
                                       struct hal_packet *packet)
{
    uint32_t index = rhf_eager_index(rhf);

    packet->payload = queue->eager + ((size_t)index * queue->eager_size + rhf_eager_offset(rhf));
    packet->length = (rhf_dwords(rhf) - LRH_EMPTY_DWORDS) * 4;
    if (unlikely(index != queue->eager_head)) {
        queue->eager_head = index;
        queue->owed |= OWED_BUFFERS;
    }
}

static ALWAYS_INLINE bool is_multicast(const struct hal_header *header)
{
    return ((const uint8_t *)header)[2] >= LID_MULTICAST >> 8;
}

static ALWAYS_INLINE void fill_in_packet(struct hal_packet *packet, const struct hal_header *header,
                                         enum hal_status status)
{
    packet->header = header;
    packet->source = header->cookie[1] >> 16; /* the SLID, as on the wire */
    packet->status = status;
    packet->congested = header->device[BTH_NOTICES] >= BTH_FECN;
    packet->payload = NULL;
    packet->length = 0;
}

static enum hal_status classify_entry(uint64_t rhf, const struct hal_header *header)
{
    if (rhf & RHF_DAMAGED)
        return HAL_DAMAGED;
    /* The payload of an expected packet may have been placed all the same. */
    enum hal_status refused = rhf_type(rhf) < RHF_EAGER ? HAL_DAMAGED : HAL_BAD_HEADER;

    if (rhf & RHF_KDETH_LENGTH_ERROR || rhf_type(rhf) > RHF_EAGER || is_multicast(header) ||
        rhf_dwords(rhf) < LRH_EMPTY_DWORDS)
        return refused;
    if (rhf_type(rhf) == RHF_EAGER)
        return rhf & RHF_TID_ERROR ? HAL_PAYLOAD_LOST : HAL_BAD_HEADER;
    /* A stale packet may name a TID that is gone; its generation says that it does not matter. */
    if (rhf & RHF_GENERATION_ERROR)
        return HAL_GENERATION_ERROR;
    if (rhf & RHF_TID_ERROR)
        return HAL_BAD_TID;
    if (rhf & RHF_SEQUENCE_ERROR)
        return HAL_SEQUENCE_ERROR;
    return rhf & RHF_ERRORS ? refused : HAL_PLACED;
}

/* Anything but a sound eager packet. */
static NOINLINE void decode_unusual(struct gen1_queue *queue, uint64_t rhf,
                                    struct hal_packet *packet)
{
    uint32_t at = MIN(rhf_header_offset(rhf), queue->entry_size - sizeof(struct hal_header));
    const struct hal_header *header = (const void *)(queue->entries + queue->offset + at);

    /* Even a damaged packet uses up its buffer. */
    if (rhf & RHF_HAS_BUFFER && rhf_eager_index(rhf) < queue->eager_count)
        find_payload(queue, rhf, packet);
    fill_in_packet(packet, header, classify_entry(rhf, header));
    if (packet->status >= HAL_PAYLOAD_LOST)
        packet->length = (rhf_dwords(rhf) - LRH_EMPTY_DWORDS) * 4;
    if (packet->status == HAL_PAYLOAD_LOST)
        queue->owed |= OWED_FULL_CHECK;
}

static ALWAYS_INLINE bool is_sound_eager(uint64_t rhf, const struct hal_header *header)
{
    return (rhf & (RHF_ERRORS | RHF_TYPE)) == RHF_EAGER << RHF_TYPE_SHIFT && !is_multicast(header);
}

static ALWAYS_INLINE const struct hal_header *header_of(const struct gen1_queue *queue,
                                                        uint64_t rhf)
{
    return (const void *)(queue->entries + (queue->offset + rhf_header_offset(rhf)));
}

static ALWAYS_INLINE void decode_eager(struct gen1_queue *queue, uint64_t rhf,
                                       struct hal_packet *packet)
{
    fill_in_packet(packet, header_of(queue, rhf), HAL_RECEIVED);
    if (rhf & RHF_HAS_BUFFER)
        find_payload(queue, rhf, packet);
}

bool gen1_queue_has_packet(const struct gen1_queue *queue)
{
    uint64_t rhf;

    return peek_entry(queue, queue->tail, &rhf);
}

bool gen1_queue_take(struct gen1_queue *queue, struct hal_packet *packet)
{
    uint64_t rhf;

    if (!peek_entry(queue, queue->tail, &rhf))
        return false;
    if (is_sound_eager(rhf, header_of(queue, rhf)))
        decode_eager(queue, rhf, packet);
    else
        decode_unusual(queue, rhf, packet);
    advance_queue(queue);
    return true;
}

/* Reading the tail register waits for the entries that the adapter has written.  Its value is not
 * used, since it may lag behind an entry that has been taken already. */
uint32_t gen1_queue_count_waiting(const struct gen1 *gen1)
{
    struct gen1_queue ahead = gen1->queue;
    uint32_t count = 0;
    uint64_t rhf;

    (void)gen1->registers[ur_rcvhdrtail];
    atomic_thread_fence(memory_order_acquire);
    for (; count < ahead.size / ahead.entry_size && peek_entry(&ahead, ahead.tail, &rhf); count++)
        advance_queue(&ahead);
    return count;
}

static bool a_waiting_entry_has_a_buffer(const struct gen1_queue *queue)
{
    struct gen1_queue ahead = *queue;
    uint64_t rhf;

    for (; peek_entry(&ahead, ahead.tail, &rhf); advance_queue(&ahead)) {
        if (rhf & RHF_HAS_BUFFER)
            return true;
    }
    return false;
}

/* Payloads whose headers were dropped can fill the eager ring.  No entry would ever free them. */
static void free_headerless_buffers(struct gen1 *gen1)
{
    struct gen1_queue *queue = &gen1->queue;
    uint32_t tail = gen1->registers[ur_rcvegrindextail] & 0x7ff;

    if ((tail + 1) % queue->eager_count == queue->eager_head &&
        !a_waiting_entry_has_a_buffer(queue)) {
        queue->eager_head = tail;
        queue->owed |= OWED_BUFFERS;
    }
}

void gen1_queue_give_back(struct gen1 *gen1, bool keep_last)
{
    struct gen1_queue *queue = &gen1->queue;
    uint32_t head = queue->offset;

    atomic_thread_fence(memory_order_release);
    if (keep_last)
        head = (head ? head : queue->size) - queue->entry_size;
    if (queue->owed & OWED_FULL_CHECK)
        free_headerless_buffers(gen1);
    if (queue->owed & OWED_BUFFERS)
        gen1->registers[ur_rcvegrindexhead] = queue->eager_head;
    if (queue->owed & OWED_ENTRIES)
        gen1->registers[ur_rcvhdrhead] = HEAD_INTERRUPT_AT_ONCE | head / 4;
    queue->owed = 0;
}

void gen1_queue_give_back_all(struct gen1 *gen1)
{
    gen1->queue.owed |= OWED_ENTRIES;
    gen1_queue_give_back(gen1, false);
}

/* An emptied queue has a head of 0 and a zeroed last entry.  A head that has wrapped to 0 follows a
 * used entry instead.  A queue from which nothing was ever taken counts as emptied. */
bool gen1_queue_was_emptied(const struct gen1 *gen1)
{
    const struct gen1_queue *queue = &gen1->queue;

    return !(uint32_t)gen1->registers[ur_rcvhdrhead] && !load_rhf(queue->entries + queue->size);
}

/* Goes on after the @count packets taken already. */
static NOINLINE unsigned receive_any(struct gen1 *gen1, struct hal_packet *packets, unsigned count,
                                     unsigned max)
{
    while (count < max && gen1_queue_take(&gen1->queue, &packets[count]))
        count++;
    return count;
}

static NOINLINE unsigned give_back_and_receive(struct gen1 *gen1, struct hal_packet *packets,
                                               unsigned max)
{
    if (gen1->queue.owed)
        gen1_queue_give_back(gen1, false);
    gen1_sdma_reap(gen1);
    gen1_check_for_events(gen1);
    return receive_any(gen1, packets, 0, max);
}

/* Every call made here is a tail call, so the fast path saves no register. */
static ALWAYS_INLINE unsigned receive_from_queue(struct gen1 *gen1, struct hal_packet *packets,
                                                 unsigned max, bool by_tail)
{
    struct gen1_queue *queue = &gen1->queue;
    uint64_t rhf;

    gen1_flush_stores();
    if (unlikely(queue->owed || gen1->hal.issued != gen1->hal.released))
        return give_back_and_receive(gen1, packets, max);
    if (!peek_entry(queue, by_tail, &rhf)) {
        gen1_check_for_events(gen1);
        return 0;
    }
    if (unlikely(!max || !is_sound_eager(rhf, header_of(queue, rhf))))
        return receive_any(gen1, packets, 0, max);
    decode_eager(queue, rhf, packets);
    advance_queue(queue);
    return peek_entry(queue, by_tail, &rhf) ? receive_any(gen1, packets, 1, max) : 1;
}

unsigned gen1_receive_by_sequence(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    return receive_from_queue(gen1_of(hal), packets, max, false);
}

unsigned gen1_receive_by_tail(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    return receive_from_queue(gen1_of(hal), packets, max, true);
}
