#include "model.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "check.h"

/* The most that a sender completes beyond PSM2_UNEXPECTED_MB before it is held. */
enum { SENDER_ALLOWANCE = 4 * MIB };

struct ledger *ledger;

psm2_mq_tag_t message_tag(int message)
{
    const struct message *sent = &program.messages[message];

    return (psm2_mq_tag_t){ .tag = { sent->group, sent->colour, message } };
}

psm2_mq_tag_t receive_tag(const struct receive *receive)
{
    return (psm2_mq_tag_t){ .tag = { receive->group, receive->colour, receive->index } };
}

psm2_mq_tag_t receive_selector(const struct receive *receive)
{
    psm2_mq_tag_t selector = { 0 };

    memset(selector.tag, 0xff, receive->selection * sizeof(selector.tag[0]));
    return selector;
}

static void check_peer(const psm2_mq_status2_t *status, int endpoint)
{
    psm2_epid_t epid;

    OK(psm2_epaddr_to_epid(status->msg_peer, &epid));
    if (epid != ledger->epids[endpoint])
        FAIL("wrong peer: the status names %#lx, and endpoint %d is %#lx", epid, endpoint,
             ledger->epids[endpoint]);
}

static void check_envelope(const psm2_mq_status2_t *status, int message)
{
    EQUAL(status->msg_tag.tag0, program.messages[message].group);
    EQUAL(status->msg_tag.tag1, program.messages[message].colour);
    EQUAL(status->msg_tag.tag2, message);
    EQUAL(status->msg_length, program.messages[message].length);
}

void model_sent(int message)
{
    const struct message *sent = &program.messages[message];

    if (sent->is_synchronous && !ledger->is_asked_for[sent->group])
        FAIL("synchronous message %d completed before any receive was started", message);
    ledger->is_sent[message] = true;
}

void model_check_send(int message, const psm2_mq_status2_t *status)
{
    const struct message *sent = &program.messages[message];

    check_peer(status, sent->to);
    check_envelope(status, message);
    if (sent->is_abandoned && status->error_code == PSM2_EPID_UNREACHABLE)
        return;
    OK(status->error_code);
    EQUAL(status->nbytes, sent->length);
    model_sent(message);
}

int model_check_match(int receive, const psm2_mq_status2_t *status)
{
    const struct receive *asked = &program.receives[receive];
    const psm2_mq_tag_t wanted = receive_tag(asked);

    for (unsigned word = 0; word < asked->selection; word++)
        EQUAL(status->msg_tag.tag[word], wanted.tag[word]);
    CHECK(status->msg_tag.tag2 < (uint32_t)program.message_count);
    const int message = (int)status->msg_tag.tag2, from = program.messages[message].from;

    check_envelope(status, message);
    check_peer(status, from);
    CHECK(asked->source == ANY_SOURCE || asked->source == from);
    if (ledger->takers[message] && ledger->takers[message] != 1 + receive)
        FAIL("message %d arrived twice: receive %d has it", message, ledger->takers[message] - 1);
    ledger->takers[message] = 1 + receive;
    return message;
}

static void check_delivery(int receive, const psm2_mq_status2_t *status,
                           const struct buffer *buffer)
{
    const struct receive *asked = &program.receives[receive];

    if (status->error_code == PSM2_EPID_UNREACHABLE) {
        if (asked->ending == GETS_MESSAGE || ledger->is_sent[asked->index])
            FAIL("lost message: the receive failed with PSM2_EPID_UNREACHABLE");
        return;
    }
    const int message = model_check_match(receive, status);
    const uint32_t length = program.messages[message].length;

    EQUAL(status->error_code, length > asked->room ? PSM2_MQ_TRUNCATION : PSM2_OK);
    EQUAL(status->nbytes, MIN(length, asked->room));
    buffer_check(buffer, message, status->nbytes);
}

void model_check_receive(int receive, const psm2_mq_status2_t *status, const struct buffer *buffer)
{
    const struct receive *asked = &program.receives[receive];

    if (asked->ending == IS_CANCELLED) {
        OK(status->error_code);
        EQUAL(status->nbytes, 0);
    } else if (asked->ending == IS_UNREACHABLE) {
        EQUAL(status->error_code, PSM2_EPID_UNREACHABLE);
        check_peer(status, asked->source);
    } else {
        check_delivery(receive, status, buffer);
    }
}

void model_check_held(struct range messages)
{
    long cost = 0;

    for (int message = messages.first; message < messages.end; message++)
        cost += ledger->is_sent[message] ? message_cost(&program.messages[message]) : 0;
    if (cost > program.unexpected_mb * MIB + SENDER_ALLOWANCE)
        FAIL("not held: %ld KiB of sends have completed, and nobody asked for them", cost / KIB);
}

/* A receive must not pass over a message that it matches, and leave it to a later receive. */
bool model_is_in_order(void)
{
    static int latest_takers[MAX_GROUPS][MAX_ENDPOINTS][COLOURS];

    memset(latest_takers, 0, sizeof(latest_takers));
    for (int message = 0; message < program.message_count; message++) {
        const struct message *sent = &program.messages[message];
        int *latest = latest_takers[sent->group][sent->from];
        const int taker = ledger->takers[message];

        for (int colour = 0; taker && colour < COLOURS; colour++) {
            const enum selection selection = program.receives[taker - 1].selection;
            const bool matches =
                selection == BY_GROUP || (selection == BY_COLOUR && colour == sent->colour);

            if (matches && latest[colour] > taker) {
                printf("seed %lu: receive %d got message %d, and receive %d an earlier one\n",
                       program.seed, taker - 1, message, latest[colour] - 1);
                return false;
            }
        }
        latest[sent->colour] = MAX(latest[sent->colour], taker);
    }
    return true;
}
