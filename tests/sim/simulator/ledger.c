#include "simulator/run.h"
#include "world/pattern.h"

enum { ARENA_BYTES = 16 * MIB, GUARD = 32, UNTOUCHED = 0xa5, TAKEN_BACK = 0x5a };

/* Buffers are cut from this, so that where their pages end depends on the seed alone. */
static alignas(HAL_PAGE) uint8_t arena[ARENA_BYTES];

static bool is_filled(const uint8_t *bytes, size_t length, uint8_t value)
{
    return !length || (bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0);
}

uint8_t *ledger_take_buffer(struct run *run, uint32_t length)
{
    size_t start = run->arena_used + GUARD + pick_below(run, 8);

    if (length >= HAL_PAGE && one_in(run, 2))
        start = ALIGN_UP(start, HAL_PAGE);
    run->arena_used = start + length + GUARD;
    if (run->arena_used > ARENA_BYTES)
        world_fail("the simulator's arena is too small");
    memset(arena + start - GUARD, UNTOUCHED, length + 2 * GUARD);
    return arena + start;
}

static unsigned number_of(const struct run *run, const struct message *message)
{
    return message - run->messages + 1;
}

void ledger_note_sent(struct run *run, struct message *message, enum status error)
{
    trace(run, "the send of #%u ends with %u", number_of(run, message), error);
    if (message->is_sent)
        world_fail("the send of #%u completed twice", number_of(run, message));
    if (memcmp(message->buffer, pattern_for(number_of(run, message)), message->length) != 0)
        world_fail("the send buffer of #%u was written to", number_of(run, message));
    message->is_sent = true;
    message->send_error = error;
    memset(message->buffer, TAKEN_BACK, message->length);
}

static struct message *identify(struct member *member, const struct ptl_msg *status, bool is_active)
{
    struct run *run = member->run;
    uint64_t number = status->tag.low;

    if (!number || number > run->message_count)
        world_fail("%c received a message that was never sent", member->spec.name);
    struct message *message = &run->messages[number - 1];

    if (!message->peer || message->to != member->index || message->from != status->tag.high ||
        message->length != status->length || is_active != (message->kind == MESSAGE_ACTIVE))
        world_fail("#%lu arrived with the wrong envelope", number);
    if (message->is_matched)
        world_fail("#%lu arrived twice", number);
    message->is_matched = true;
    return message;
}

static void check_data(struct run *run, struct message *message, const uint8_t *data,
                       uint32_t length)
{
    const uint8_t *pattern = pattern_for(number_of(run, message));
    uint32_t at = 0;

    message->is_delivered = true;
    run->totals->delivered++;
    run->totals->bytes += length;
    if (!length || memcmp(data, pattern, length) == 0)
        return;
    while (data[at] == pattern[at])
        at++;
    world_fail("#%u is wrong at byte %u of %u", number_of(run, message), at, length);
}

static void check_receive(struct member *member, const struct receive *receive,
                          const struct ptl_msg *status)
{
    struct message *message = identify(member, status, false);
    uint32_t wanted = MIN(receive->length, message->length);
    enum status success = wanted < message->length ? STATUS_TRUNCATED : STATUS_OK;

    message->rank = receive - member->run->receives;
    if (!is_filled(receive->buffer + wanted, receive->length - wanted, UNTOUCHED))
        world_fail("a byte landed past the end of #%u", number_of(member->run, message));
    message->receive_error = status->status;
    if (status->status == STATUS_UNREACHABLE || status->status == STATUS_DEVICE_FAILED)
        return;
    if (status->status != success || status->wanted != wanted)
        world_fail("#%u has the wrong status", number_of(member->run, message));
    check_data(member->run, message, receive->buffer, wanted);
}

void ledger_note_received(struct member *member, struct receive *receive,
                          const struct ptl_msg *status)
{
    trace(member->run, "receive %td ends with %u: #%lu", receive - member->run->receives,
          status->status, status->tag.low);
    if (status->tag.low || !status->status)
        check_receive(member, receive, status);
    receive->request = NULL;
    memset(receive->buffer, TAKEN_BACK, receive->length);
}

void ledger_note_handled(struct member *member, const struct ptl_msg *status)
{
    struct message *message = identify(member, status, true);

    trace(member->run, "%c handles #%u", member->spec.name, number_of(member->run, message));
    message->rank = member->handled++;
    check_data(member->run, message, status->buffer, message->length);
}

static void audit_buffer(const uint8_t *buffer, uint32_t length, const char *what, unsigned number)
{
    if (!is_filled(buffer - GUARD, GUARD, UNTOUCHED) ||
        !is_filled(buffer + length, GUARD, UNTOUCHED))
        world_fail("a byte landed outside the buffer of %s%u", what, number);
    if (!is_filled(buffer, length, TAKEN_BACK))
        world_fail("a byte landed in the buffer of %s%u after it had completed", what, number);
}

/* Whether neither end has any reason to have lost @message. */
static bool connection_stands(const struct run *run, const struct message *message)
{
    return message->sender_life == run->members[message->from].life &&
           message->receiver_life == run->members[message->to].life &&
           message->peer->state == PEER_UP && message->peer->session == message->session;
}

/* A bad TID fails one message, and its sender learns of it. */
static bool met_a_bad_tid(struct run *run, const struct message *message)
{
    if (message->receive_error != STATUS_DEVICE_FAILED)
        return false;
    if (!run->bad_tids[message->from]--)
        world_fail("#%u failed without a bad TID", number_of(run, message));
    if (!message->send_error)
        world_fail("#%u failed, but its send did not", number_of(run, message));
    return true;
}

static void audit_fate(struct run *run, const struct message *message)
{
    unsigned number = number_of(run, message), breaks = run->breaks[message->from][message->to];

    if (!message->is_sent)
        world_fail("the send of #%u never %s", number, message->peer ? "completed" : "began");
    if (message->session > 1 + breaks || (!breaks && !connection_stands(run, message)))
        world_fail("the connection of #%u ended without cause", number);
    if (!met_a_bad_tid(run, message) && connection_stands(run, message) &&
        (message->send_error || !message->is_delivered))
        world_fail("#%u %s, though its connection stands", number,
                   message->send_error ? "failed" : "never arrived");
    if (message->kind == MESSAGE_SYNCHRONOUS && !message->send_error && !message->is_matched)
        world_fail("the synchronous send of #%u succeeded without a match", number);
    audit_buffer(message->buffer, message->length, "#", number);
}

static bool are_ordered_together(const struct message *one, const struct message *other)
{
    return one->from == other->from && one->to == other->to && one->peer == other->peer &&
           one->sender_life == other->sender_life && one->session == other->session &&
           (one->kind == MESSAGE_ACTIVE) == (other->kind == MESSAGE_ACTIVE);
}

/* What a connection delivers is the start of what it was given, in order. */
static void audit_order(const struct run *run, const struct message *message)
{
    for (const struct message *earlier = message; earlier-- != run->messages;) {
        if (!are_ordered_together(earlier, message))
            continue;
        if (!earlier->is_matched || earlier->rank > message->rank)
            world_fail("#%u overtook #%u", number_of(run, message), number_of(run, earlier));
        return;
    }
}

void ledger_audit(struct run *run)
{
    for (unsigned i = 0; i < run->receive_count; i++) {
        if (run->receives[i].request)
            world_fail("receive %u was matched, but never completed", i);
        audit_buffer(run->receives[i].buffer, run->receives[i].length, "receive ", i);
    }
    for (unsigned i = 0; i < run->message_count; i++) {
        audit_fate(run, &run->messages[i]);
        if (run->messages[i].is_matched)
            audit_order(run, &run->messages[i]);
    }
}
