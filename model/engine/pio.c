#include "pio.h"
#include "egress.h"
#include "fabric.h"
#include "faults.h"
#include "stats.h"

#include <sys/random.h>

enum { BLOCK_WORDS = BLOCK / 8, LONGEST_PACKET = 4096 * 4 /* that a PBC can state */ };

enum credit_bits {
    CREDIT_COUNT = 0x7ff,
    CREDIT_HALTED = 1 << 11,
    CAUSE_PBC = 1 << 12,
    CAUSE_THRESHOLD = 1 << 13,
    CAUSE_ERROR = 1 << 14,
    CAUSE_FORCED = 1 << 15,
};

static uint64_t load(const _Atomic uint64_t *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static void fill(const struct pio *pio, _Atomic uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        atomic_store_explicit(&words[i], pio->filler, memory_order_relaxed);
}

static bool is_touched(const struct pio *pio, const _Atomic uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (load(&words[i]) != pio->filler)
            return true;
    return false;
}

/* The index of the first word of the block that is @ahead of the next packet's start. */
static unsigned word_at(const struct pio *pio, unsigned ahead)
{
    return (pio->next + ahead) % options.credits * BLOCK_WORDS;
}

static size_t mapped_words(const struct context *context)
{
    return context_mapping_length(context, MAPPING_PIO) / 8;
}

void pio_reset(struct context *context)
{
    struct pio *pio = &context->pio;

    fill(pio, pio->plain, mapped_words(context));
    fill(pio, context->view->sop, mapped_words(context));
    pio->next = pio->freed = pio->owed = 0;
    pio->halted = false;
    context->view->next_packet = 0;
    *pio->credit_word = 0;
}

void pio_init(struct context *context)
{
    struct pio *pio = &context->pio;

    pio->plain = context_data(context, MAPPING_PIO, 0);
    pio->credit_word = context_data(context, MAPPING_CREDITS, 0);
    /* Not from the seed: a client's test data could follow the same sequence. */
    if (getrandom(&pio->filler, sizeof(pio->filler), 0) != sizeof(pio->filler))
        die("getrandom failed");
    pio->filler |= UINT32_C(0xf0000000); /* no valid PBC starts so */
    context->view->half_filler = (uint32_t)pio->filler;
    pio_reset(context);
}

static bool is_stopped(const struct context *context)
{
    return context->pio.halted || context->frozen;
}

void pio_halt(struct context *context)
{
    context->pio.halted = true;
    *context->pio.credit_word |= CREDIT_HALTED | CAUSE_ERROR;
}

static void halt_for(struct context *context, enum rule rule, unsigned word)
{
    rule_broken(rule, context_user(context), "block %u of context %u", word / BLOCK_WORDS,
                context->number);
    pio_halt(context);
}

/* Returns false, and halts, if a block was written whose credit has not been returned. */
static bool owed_blocks_are_clean(struct context *context)
{
    const struct pio *pio = &context->pio;

    for (unsigned back = 1; back <= pio->owed; back++) {
        unsigned word = word_at(pio, options.credits - back);
        if (is_touched(pio, &pio->plain[word], BLOCK_WORDS) ||
            is_touched(pio, &context->view->sop[word], BLOCK_WORDS)) {
            halt_for(context, RULE_PIO_NO_CREDIT, word);
            return false;
        }
    }
    return true;
}

static void return_credits(struct context *context, enum credit_bits cause)
{
    struct pio *pio = &context->pio;

    if (is_stopped(context) || !owed_blocks_are_clean(context))
        return;
    pio->owed = 0;
    *pio->credit_word = (pio->freed & CREDIT_COUNT) | cause;
    stats.credit_returns++;
}

void pio_force_return(struct context *context)
{
    return_credits(context, CAUSE_FORCED);
}

void pio_inspect(struct context *context)
{
    const struct pio *pio = &context->pio;
    size_t end = options.credits * BLOCK_WORDS, beyond = mapped_words(context) - end;

    if (is_stopped(context) || !owed_blocks_are_clean(context))
        return;
    if (is_touched(pio, &pio->plain[end], beyond) ||
        is_touched(pio, &context->view->sop[end], beyond))
        halt_for(context, RULE_PIO_OUTSIDE_RING, end);
}

/* Copies a block, and returns whether all of it has been written. */
static bool read_block(const struct pio *pio, const _Atomic uint64_t *block, uint64_t *copy)
{
    for (unsigned i = 0; i < BLOCK_WORDS; i++)
        if ((copy[i] = load(&block[i])) == pio->filler)
            return false;
    return true;
}

static bool read_body(struct context *context, unsigned blocks, uint64_t *body)
{
    const struct pio *pio = &context->pio;

    for (unsigned i = 1; i < blocks; i++, body += BLOCK_WORDS) {
        unsigned word = word_at(pio, i);
        if (load(&context->view->sop[word]) != pio->filler) {
            halt_for(context, RULE_PIO_SOP_IN_BODY, word);
            return false;
        }
        if (!read_block(pio, &pio->plain[word], body))
            return false;
    }
    return true;
}

static enum rule check_first_block(const struct context *context, struct packet *packet,
                                   unsigned bytes)
{
    if (bytes < BLOCK)
        return RULE_PIO_TOO_SHORT;
    packet->length = bytes - BLOCK;
    return egress_check_pio(context, packet);
}

/* Returns the blocks of the next packet if it is complete and sound, and otherwise 0. */
static unsigned read_packet(struct context *context, struct packet *packet, uint64_t *body)
{
    const struct pio *pio = &context->pio;
    unsigned word = word_at(pio, 0);
    uint64_t first[BLOCK_WORDS];

    if (load(&pio->plain[word]) != pio->filler) {
        halt_for(context, RULE_PIO_SOP_MISSING, word);
        return 0;
    }
    if (!read_block(pio, &context->view->sop[word], first))
        return 0;
    memcpy(packet->header, first, BLOCK);

    unsigned bytes = 4 * packet_get(packet, PBC_DWORDS), blocks = (bytes + BLOCK - 1) / BLOCK;
    enum rule rule = check_first_block(context, packet, bytes);
    if (rule == RULES_KEPT && blocks > options.credits - pio->owed)
        rule = RULE_PIO_NO_CREDIT;
    if (rule != RULES_KEPT) {
        egress_report(rule, context_user(context), packet);
        pio_halt(context);
        return 0;
    }
    return read_body(context, blocks, body) ? blocks : 0;
}

static void free_blocks(struct context *context, unsigned blocks, bool return_now)
{
    struct pio *pio = &context->pio;

    fill(pio, &context->view->sop[word_at(pio, 0)], BLOCK_WORDS);
    for (unsigned i = 1; i < blocks; i++)
        fill(pio, &pio->plain[word_at(pio, i)], BLOCK_WORDS);
    pio->next = (pio->next + blocks) % options.credits;
    context->view->next_packet = word_at(pio, 0);
    pio->freed += blocks;
    pio->owed += blocks;
    if (return_now)
        return_credits(context, CAUSE_PBC);
    else if (pio->owed >= options.credits * options.credit_threshold / 100)
        return_credits(context, CAUSE_THRESHOLD);
}

void pio_drain(struct context *context)
{
    static uint64_t body[LONGEST_PACKET / 8];
    struct packet packet = { .payload = (const uint8_t *)body };

    for (unsigned sent = 0, blocks; sent < options.credits; sent += blocks) {
        /* A kick is left standing, since more of them would not help. */
        if (is_stopped(context) || !unit_is_running(context->unit))
            return;
        if (context->view->kicked)
            context->view->kicked = false;
        blocks = read_packet(context, &packet, body);
        if (!blocks)
            return;
        free_blocks(context, blocks, packet_get(&packet, PBC_RETURN_CREDITS));
        context->pio.packets++;
        stats.pio_packets++;
        fabric_send(context, context_user(context), &packet);
        faults_strike_sender(context);
    }
}
