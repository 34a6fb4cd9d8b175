/* Sending by writing packets into the adapter's ring of blocks.
 *
 * Unasked, the adapter returns credits only when it owes a share of the ring that the administrator
 * sets.  So the packet that reaches the middle or the end of the ring asks for them, and no packet
 * is larger than half of it: whatever the share, an idle ring has room for any packet.
 *
 * Sharers reserve blocks with a compare-and-swap, and fill them at the same time.  One that stops
 * or dies before it has filled its blocks holds up all behind them, and nobody can safely write
 * them in its place.  service.c then sends the others round the ring, by SDMA. */
#include "base/copy.h"
#include "hal_gen1/route.h"

void gen1_pio_init(struct gen1 *gen1, unsigned max_width)
{
    gen1->pio = (struct gen1_pio){
        .start_alias = gen1_mapping(gen1, MAPPING_PIO_START),
        .ring = gen1_mapping(gen1, MAPPING_PIO),
        .blocks = gen1->driver.info.credits,
        .credit_word = gen1_mapping(gen1, MAPPING_CREDITS),
        .copy = gen1_choose_copy(max_width),
    };
}

uint64_t gen1_pio_written(const struct gen1 *gen1)
{
    uint64_t shared = load_acquire(&gen1->shared->written);

    return gen1->sharers ? shared : shared | (gen1->pio.earlier_laps + gen1->pio.offset / BLOCK);
}

static uint32_t free_blocks(const struct gen1_pio *pio, uint64_t written)
{
    gen1_flush_stores();
    uint64_t credits = load_acquire(pio->credit_word);
    uint32_t in_use = (written - credits) & CREDIT_COUNT;

    if (written & COUNT_CLOSED || credits & CREDIT_HALTED || in_use > pio->blocks)
        return 0;
    return pio->blocks - in_use;
}

static bool refuse_pio(struct gen1 *gen1)
{
    gen1->pio.refused = gen1->hal.needs_service = true;
    return false;
}

bool gen1_pio_has_room(struct gen1 *gen1, uint32_t blocks)
{
    return blocks <= free_blocks(&gen1->pio, gen1_pio_written(gen1)) || refuse_pio(gen1);
}

/* The first block after @block that is the middle or the end of the ring. */
static uint32_t next_mark(const struct gen1_pio *pio, uint32_t block)
{
    return block < pio->blocks / 2 ? pio->blocks / 2 : pio->blocks;
}

/* Fills the blocks from @offset on, which must not wrap. */
static void write_payload(const struct gen1_pio *pio, uint32_t offset, const uint8_t *payload,
                          uint32_t length)
{
    uint32_t rest = length % BLOCK, whole = length - rest;

    if (whole)
        pio->copy(pio->ring + offset, payload, whole / BLOCK);
    if (rest) {
        alignas(16) uint8_t last[BLOCK] = { 0 };

        copy_bytes(last, payload + whole, rest);
        pio->copy(pio->ring + offset + whole, last, 1);
    }
}

static void write_packet(const struct gen1_pio *pio, uint32_t block, uint32_t blocks,
                         union gen1_lead *lead, const uint8_t *payload, uint32_t length)
{
    uint32_t before_wrap = (pio->blocks - block - 1) * BLOCK;

    if (block + blocks >= next_mark(pio, block))
        lead->pbc |= PBC_RETURN_CREDITS;
    pio->copy(pio->start_alias + block * BLOCK, lead, 1);
    write_payload(pio, (block + 1) * BLOCK, payload, MIN(length, before_wrap));
    if (length > before_wrap)
        write_payload(pio, 0, payload + before_wrap, length - before_wrap);
}

static bool send_alone(struct gen1 *gen1, uint32_t blocks, union gen1_lead *lead,
                       const void *payload, uint32_t length)
{
    struct gen1_pio *pio = &gen1->pio;
    uint32_t room = free_blocks(pio, gen1_pio_written(gen1)), block = pio->offset / BLOCK;

    if (blocks > room)
        return refuse_pio(gen1);
    write_packet(pio, block, blocks, lead, payload, length);
    block += blocks;
    if (block >= pio->blocks) {
        block -= pio->blocks;
        pio->earlier_laps += pio->blocks;
    }
    pio->offset = block * BLOCK;
    pio->limit = MIN(block + room - blocks, next_mark(pio, block) - 1) * BLOCK + 1;
    return true;
}

static bool reserve_blocks(struct gen1 *gen1, uint32_t blocks, uint64_t *first)
{
    _Atomic uint64_t *written = &gen1->shared->written;

    for (;;) {
        *first = atomic_load(written);
        if (blocks <= free_blocks(&gen1->pio, *first)) {
            if (atomic_compare_exchange_weak(written, first, *first + blocks))
                return true;
        } else if (*first == atomic_load(written)) {
            return false;
        }
    }
}

static bool send_among_sharers(struct gen1 *gen1, uint32_t blocks, union gen1_lead *lead,
                               const void *payload, uint32_t length)
{
    pthread_mutex_t *writer = &gen1_self(gen1)->writer;
    uint64_t first;

    if (!gen1_try_lock(writer, &gen1->shared->writer_died))
        return refuse_pio(gen1);
    bool reserved = reserve_blocks(gen1, blocks, &first);

    if (reserved) {
        write_packet(&gen1->pio, first % gen1->pio.blocks, blocks, lead, payload, length);
        gen1_flush_stores();
    }
    pthread_mutex_unlock(writer);
    return reserved || refuse_pio(gen1);
}

bool gen1_pio_send(struct gen1 *gen1, union gen1_lead *lead, const void *payload, uint32_t length)
{
    uint32_t blocks = 1 + ALIGN_UP(length, BLOCK) / BLOCK;

    return gen1->sharers ? send_among_sharers(gen1, blocks, lead, payload, length)
                         : send_alone(gen1, blocks, lead, payload, length);
}

static NOINLINE bool send_slow_path(struct gen1 *gen1, uint64_t route,
                                    const struct hal_header *header, const void *payload,
                                    uint32_t length)
{
    struct gen1_request request = {
        .data = payload, .length = length, .fragment = gen1->hal.caps.short_mtu, .packets = 1
    };

    gen1_write_lead(request.lead.qwords, &gen1->stamp, route, header, length);
    if (gen1->pio.bypassed)
        return gen1_sdma_send(gen1, &request, true);
    return gen1_pio_send(gen1, &request.lead, payload, length);
}

static NOINLINE bool send_with_payload(struct gen1 *gen1, uint64_t route,
                                       const struct hal_header *header, const void *payload,
                                       uint32_t length)
{
    struct gen1_pio *pio = &gen1->pio;
    uint32_t offset = pio->offset, end = offset + BLOCK + ALIGN_UP(length, BLOCK);

    if (unlikely(end >= pio->limit))
        return send_slow_path(gen1, route, header, payload, length);
    pio->offset = end;
    gen1_write_lead((volatile uint64_t *)(pio->start_alias + offset), &gen1->stamp, route, header,
                    length);
    write_payload(pio, offset + BLOCK, payload, length);
    return true;
}

bool gen1_send(struct hal *hal, uint64_t route, const struct hal_header *header,
               const void *payload, uint32_t length)
{
    struct gen1 *gen1 = gen1_of(hal);
    struct gen1_pio *pio = &gen1->pio;
    uint32_t offset = pio->offset;

    if (length || unlikely(offset + BLOCK >= pio->limit))
        return send_with_payload(gen1, route, header, payload, length);
    pio->offset = offset + BLOCK;
    gen1_write_lead((volatile uint64_t *)(pio->start_alias + offset), &gen1->stamp, route, header,
                    0);
    return true;
}

bool gen1_pio_writers_are_idle(struct gen1 *gen1)
{
    for (unsigned i = 0; i < gen1->sharers; i++) {
        pthread_mutex_t *writer = &gen1->shared->sharers[i].writer;

        if (!gen1_try_lock(writer, &gen1->shared->writer_died))
            return false;
        pthread_mutex_unlock(writer);
    }
    return true;
}

void gen1_pio_close(struct gen1 *gen1)
{
    gen1->pio.limit = 0;
    gen1_flush_stores();
    atomic_fetch_or(&gen1->shared->written, COUNT_CLOSED);
}

void gen1_pio_reopen(struct gen1 *gen1, bool emptied)
{
    if (emptied) {
        gen1->pio.offset = gen1->pio.earlier_laps = 0;
        atomic_store(&gen1->shared->writer_died, false);
    }
    atomic_fetch_and(&gen1->shared->written, emptied ? 0 : ~COUNT_CLOSED);
}
