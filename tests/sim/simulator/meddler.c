/* For runs in which the members have a key: a party without it, who sees every packet and adds its
 * own.  The ledger shows that it achieves nothing.  It also checks that no nonce comes twice. */
#include "ptl_ips/wire.h"
#include "simulator/run.h"
#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

enum { KEPT = 64, NONCE_SLOTS = 1 << 18, TOKEN_BYTES = 16 };

/* A refusal stands after 2 s of silence, so none is forged where other faults could cause that. */
#define BRIEF_TROUBLE (1500 * MILLISECOND)

const char *const trick_names[TRICKS] = {
#define X(name) #name,
    MEDDLERS_TRICKS(X)
#undef X
};

static struct {
    uint32_t rates[TRICKS];     /* in 1024 */
    struct packet *kept[KEPT];  /* the first half are hellos and resets */
    uint8_t token[TOKEN_BYTES]; /* the last that was seen */
    uint32_t run_number, nonce_count;
    struct {
        uint64_t hash;
        uint32_t run_number;
    } nonces[NONCE_SLOTS];
} meddler;

/* Equal keys would come with an equal cookie. */
static void check_nonce(const struct packet *packet)
{
    const struct hal_header *header = &packet->header;
    uint64_t hash =
        mix64(mix64(wire_get64(header, WORD_COOKIE) + packet->sender) + wire_sealed_count(header));
    uint32_t slot = hash % NONCE_SLOTS;

    if (header_psn(header) >> WIRE_EPOCH_SHIFT)
        world_fail("%c has used a key past its limit", packet->sender);
    for (; meddler.nonces[slot].run_number == meddler.run_number; slot = (slot + 1) % NONCE_SLOTS) {
        if (meddler.nonces[slot].hash == hash)
            world_fail("%c has used a nonce twice", packet->sender);
    }
    if (meddler.nonce_count++ < NONCE_SLOTS / 2) {
        meddler.nonces[slot].hash = hash;
        meddler.nonces[slot].run_number = meddler.run_number;
    }
}

static void fill_randomly(struct run *run, uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)random_next(&run->random);
}

static struct packet *resize(struct packet *packet, uint32_t length)
{
    struct packet *resized = packet_create(length);

    memset(resized->payload, 0, length);
    memcpy(resized, packet, offsetof(struct packet, payload) + MIN(length, packet->length));
    resized->length = length;
    free(packet);
    return resized;
}

static struct packet *alter(struct run *run, struct packet *packet)
{
    uint8_t *bytes = (uint8_t *)packet + offsetof(struct packet, header);
    uint64_t size = sizeof(packet->header) + (one_in(run, 2) ? packet->length : 0);

    if (one_in(run, 8))
        return resize(packet, 4 * pick_below(run, packet->length / 4 + 8));
    bytes[pick_below(run, size)] ^= 1 << pick_below(run, 8);
    return packet;
}

static struct packet *turn_back(struct packet *packet)
{
    uint64_t from = packet->from;

    packet->from = packet->to;
    packet->to = from;
    return packet;
}

static struct packet *reflect(struct run *run, struct packet *packet)
{
    struct hal_header *header = &packet->header;
    uint32_t receiver = header->word[WORD_CONN];

    if (one_in(run, 2)) {
        header->word[WORD_CONN] =
            header->word[WORD_SENDER_ID] ? header->word[WORD_SENDER_ID] : header->sender;
        header->sender = receiver;
    }
    return turn_back(packet);
}

/* Another member has no such connection, and may answer with a token. */
static struct packet *misdirect(struct run *run, struct packet *packet)
{
    const struct node_spec *other = &run->members[pick_below(run, run->member_count)].spec;

    packet->to = (uint64_t)other->host << 16 | other->port;
    if (one_in(run, 2))
        packet->header.word[WORD_COOKIE] ^= 1;
    return packet;
}

/* One that is sealed with no key, perhaps far ahead; or one that would do without sealing. */
static struct packet *forge(struct run *run, struct packet *packet)
{
    struct hal_header *header = &packet->header;

    fill_randomly(run, packet->payload, MIN(packet->length, 64));
    if (one_in(run, 2)) {
        header->word[WORD_KEY_EPOCH] += PICK(run, 0, 1, 2, 1 << 30);
        return packet;
    }
    header_set_cookie(header, wire_get64(header, WORD_COOKIE));
    header->opcode = PICK(run, OP_TINY, OP_EAGER, OP_ACK, OP_RNR, OP_CLOSE, OP_PROBE);
    header->word[WORD_SENDER_ID] = header->sender;
    packet->status = one_in(run, 4) ? HAL_PAYLOAD_LOST : HAL_RECEIVED;
    return packet;
}

/* With the last token that any member has made, for the receiver or the sender of @packet. */
static struct packet *forge_reset(struct run *run, struct packet *packet)
{
    packet = resize(one_in(run, 2) ? reflect(run, packet) : packet, TOKEN_BYTES);
    header_set_cookie(&packet->header, wire_get64(&packet->header, WORD_COOKIE));
    packet->header.opcode = OP_RESET;
    packet->header.word[WORD_SENDER_ID] = packet->header.sender;
    memcpy(packet->payload, meddler.token, TOKEN_BYTES);
    return packet;
}

static struct packet *forge_bounce(struct packet *packet)
{
    packet->to = packet->from;
    packet->status = HAL_BOUNCED;
    return resize(packet, 0);
}

static struct packet *forge_refusal(struct run *run, struct packet *packet)
{
    struct wire_hello *hello = (void *)packet->payload;

    *hello = (struct wire_hello){ .version = WIRE_VERSION,
                                  .step = OP_REFUSE,
                                  .error = PICK(run, STATUS_OTHER_KEY, STATUS_OTHER_VERSION),
                                  .caller_nonce = hello->caller_nonce,
                                  .from = hello->to,
                                  .to = hello->from };
    packet->header.opcode = OP_REFUSE;
    return turn_back(packet);
}

/* What @trick makes of @seen, or NULL if it does not apply. */
static struct packet *play(struct run *run, enum trick trick, const struct packet *seen)
{
    const struct packet *old = meddler.kept[pick_below(run, KEPT)];
    bool is_sealed = seen->header.opcode == OP_SEALED;
    bool may_refuse = run->calm - run->start < BRIEF_TROUBLE;

    if (!is_sealed && !may_refuse && trick != TRICK_replayed)
        return NULL; /* a damaged or misplaced hello draws a real refusal */
    switch (trick) {
    case TRICK_altered:
        return alter(run, packet_copy(seen));
    case TRICK_replayed:
        return old ? packet_copy(old) : NULL;
    case TRICK_reflected:
        return reflect(run, packet_copy(seen));
    case TRICK_misdirected:
        return misdirect(run, packet_copy(seen));
    case TRICK_forged:
        return is_sealed ? forge(run, packet_copy(seen)) : NULL;
    case TRICK_reset:
        return is_sealed ? forge_reset(run, packet_copy(seen)) : NULL;
    case TRICK_bounced:
        return forge_bounce(packet_copy(seen));
    default:
        return seen->header.opcode == OP_CONNECT ? forge_refusal(run, packet_copy(seen)) : NULL;
    }
}

static void keep(struct run *run, const struct packet *packet)
{
    bool is_sealed = packet->header.opcode == OP_SEALED;
    struct packet **slot = &meddler.kept[is_sealed * KEPT / 2 + pick_below(run, KEPT / 2)];

    if (packet->header.opcode == OP_RESET)
        memcpy(meddler.token, packet->payload, TOKEN_BYTES);
    if (*slot && !one_in(run, 8))
        return;
    free(*slot);
    *slot = packet_copy(packet);
}

/* What it adds may overtake the packet that it has seen. */
void meddler_see(struct run *run, const struct packet *packet, uint64_t delay)
{
    if (packet->header.opcode == OP_SEALED)
        check_nonce(packet);
    else if (!opcode_proves_itself(packet->header.opcode))
        world_fail("%c has sent a packet in the clear", packet->sender);
    if (run->world.now >= run->calm)
        return;
    keep(run, packet);
    for (enum trick trick = 0; trick < TRICKS; trick++) {
        struct packet *added =
            pick_below(run, 1024) < meddler.rates[trick] ? play(run, trick, packet) : NULL;

        if (!added)
            continue;
        trace(run, "the meddler adds one: %s", trick_names[trick]);
        run->totals->tricks[trick]++;
        added->bounces = false;
        world_carry(&run->world, added,
                    one_in(run, 2) ? 0 : delay + pick_scaled(run, 100, 50 * MILLISECOND));
    }
}

void meddler_start(struct run *run)
{
    meddler.run_number++;
    meddler.nonce_count = 0;
    memset(meddler.token, 0, sizeof(meddler.token));
    for (enum trick trick = 0; trick < TRICKS; trick++)
        meddler.rates[trick] = one_in(run, 4) ? 0 : pick_scaled(run, 4, 120);
    meddler.rates[TRICK_refused] *= 8;
}

void meddler_stop(void)
{
    for (unsigned i = 0; i < KEPT; i++) {
        free(meddler.kept[i]);
        meddler.kept[i] = NULL;
    }
}
