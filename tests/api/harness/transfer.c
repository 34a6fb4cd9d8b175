#include "transfer.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

const uint32_t kind_lengths[KINDS] = { 0, 7, 41, 1000, 6001, 30002, 200003, LARGE };

static _Thread_local size_t next_offset;

struct message tagged(psm2_mq_tag_t tag, uint32_t id, uint32_t length)
{
    return (struct message){ .tag = tag, .length = length, .seed = id };
}

struct message numbered(uint32_t id, uint32_t length)
{
    return tagged(TAG(id, 0x8badf00d, 0xc0ffee11), id, length);
}

struct message synchronous(struct message message)
{
    message.flags |= PSM2_MQ_FLAG_SENDSYNC;
    return message;
}

uint64_t low_64_bits(psm2_mq_tag_t tag)
{
    return (uint64_t)tag.tag1 << 32 | tag.tag0;
}

void check_tag(psm2_mq_tag_t actual, psm2_mq_tag_t expected)
{
    EQUAL(actual.tag0, expected.tag0);
    EQUAL(actual.tag1, expected.tag1);
    EQUAL(actual.tag2, expected.tag2);
}

void set_next_offset(size_t offset)
{
    next_offset = offset;
}

/* Senders and receivers take steps of different sizes, so that their offsets vary independently. */
static struct transfer *new_transfer(uint32_t length, size_t offset_step)
{
    struct transfer *transfer = calloc(1, sizeof(*transfer));

    CHECK(transfer);
    transfer->buffer = buffer_new(length, next_offset);
    next_offset = (next_offset + offset_step) % 67;
    return transfer;
}

struct transfer *new_send(psm2_epaddr_t destination, struct message message)
{
    struct transfer *send = new_transfer(message.length, 5);

    buffer_fill(&send->buffer, message.seed);
    send->sent = message;
    send->destination = destination;
    return send;
}

struct transfer *new_receive(uint32_t room)
{
    return new_transfer(room, 11);
}

void free_transfer(struct transfer *transfer)
{
    buffer_free(&transfer->buffer);
    free(transfer);
}

static psm2_epaddr_t address_of(const struct rank *rank, int peer)
{
    return peer == ANY_RANK ? PSM2_MQ_ANY_ADDR : rank->peers[peer];
}

void send_blocking(struct rank *rank, int to, struct message message)
{
    struct transfer *send = new_send(rank->peers[to], message);

    OK(psm2_mq_send2(rank->mq, send->destination, message.flags, &message.tag, send->buffer.data,
                     message.length));
    free_transfer(send);
}

struct transfer *start_send(struct rank *rank, int to, struct message message)
{
    struct transfer *send = new_send(rank->peers[to], message);

    OK(psm2_mq_isend2(rank->mq, send->destination, message.flags, &message.tag, send->buffer.data,
                      message.length, send, &send->req));
    CHECK(send->req != PSM2_MQ_REQINVALID);
    return send;
}

struct transfer *post_receive(struct rank *rank, int from, psm2_mq_tag_t tag,
                              psm2_mq_tag_t selector, uint32_t room)
{
    struct transfer *receive = new_receive(room);

    OK(psm2_mq_irecv2(rank->mq, address_of(rank, from), &tag, &selector, 0, receive->buffer.data,
                      room, receive, &receive->req));
    CHECK(receive->req != PSM2_MQ_REQINVALID);
    return receive;
}

struct transfer *post_for(struct rank *rank, int from, struct message message)
{
    return post_receive(rank, from, message.tag, ALL_BITS, message.length);
}

void verify_send(struct transfer *send, const psm2_mq_status2_t *status)
{
    OK(status->error_code);
    EQUAL(status->context, send);
    EQUAL(status->msg_peer, send->destination);
    EQUAL(status->msg_length, send->sent.length);
    check_tag(status->msg_tag, send->sent.tag);
    buffer_check(&send->buffer, send->sent.seed, send->sent.length);
    free_transfer(send);
}

void verify_receive(struct transfer *receive, const psm2_mq_status2_t *status, psm2_epaddr_t source,
                    struct message message)
{
    const bool fits = message.length <= receive->buffer.length;

    EQUAL(status->error_code, fits ? PSM2_OK : PSM2_MQ_TRUNCATION);
    EQUAL(status->context, receive);
    EQUAL(status->msg_peer, source);
    check_tag(status->msg_tag, message.tag);
    EQUAL(status->msg_length, message.length);
    EQUAL(status->nbytes, fits ? message.length : receive->buffer.length);
    buffer_check(&receive->buffer, message.seed, status->nbytes);
    free_transfer(receive);
}

static psm2_mq_status2_t wait_for(struct transfer *transfer)
{
    psm2_mq_status2_t status;

    memset(&status, 0xff, sizeof(status));
    OK(psm2_mq_wait2(&transfer->req, &status));
    EQUAL(transfer->req, PSM2_MQ_REQINVALID);
    return status;
}

void finish_send(struct transfer *send)
{
    psm2_mq_status2_t status = wait_for(send);

    verify_send(send, &status);
}

void finish_receive(struct rank *rank, struct transfer *receive, int from, struct message message)
{
    psm2_mq_status2_t status = wait_for(receive);

    verify_receive(receive, &status, rank->peers[from], message);
}

void finish_unreachable(struct transfer *transfer)
{
    psm2_mq_status2_t status = wait_for(transfer);

    EQUAL(status.error_code, PSM2_EPID_UNREACHABLE);
    EQUAL(status.context, transfer);
    free_transfer(transfer);
}

void receive_blocking(struct rank *rank, int from, struct message message)
{
    finish_receive(rank, post_for(rank, from, message), from, message);
}

void withdraw(struct transfer *receive)
{
    psm2_mq_status2_t status;

    OK(psm2_mq_cancel(&receive->req));
    CHECK(receive->req != PSM2_MQ_REQINVALID);
    OK(psm2_mq_test2(&receive->req, &status));
    OK(status.error_code);
    EQUAL(status.context, receive);
    buffer_check(&receive->buffer, 0, 0);
    free_transfer(receive);
}

static void check_probed(const psm2_mq_status2_t *status, psm2_epaddr_t source,
                         struct message message)
{
    OK(status->error_code);
    CHECK(status->msg_peer && (!source || status->msg_peer == source));
    check_tag(status->msg_tag, message.tag);
    EQUAL(status->msg_length, message.length);
    EQUAL(status->nbytes, message.length);
}

void await_message(struct rank *rank, int from, struct message message)
{
    psm2_epaddr_t source = address_of(rank, from);
    psm2_mq_status2_t status;
    psm2_error_t result;

    while ((result = psm2_mq_iprobe2(rank->mq, source, &message.tag, &ALL_BITS, &status))) {
        EQUAL(result, PSM2_MQ_NO_COMPLETIONS);
        sched_yield();
    }
    check_probed(&status, source, message);
}

struct transfer *claim_message(struct rank *rank, int from, struct message message, uint32_t room)
{
    struct transfer *receive = new_receive(room);
    psm2_epaddr_t source = address_of(rank, from);
    psm2_mq_status2_t status;
    psm2_error_t result;

    while ((result = psm2_mq_improbe2(rank->mq, source, &message.tag, &ALL_BITS, &receive->req,
                                      &status))) {
        EQUAL(result, PSM2_MQ_NO_COMPLETIONS);
        sched_yield();
    }
    check_probed(&status, source, message);
    OK(psm2_mq_imrecv(rank->mq, 0, receive->buffer.data, room, receive, &receive->req));
    return receive;
}

void check_pending(struct rank *rank, struct transfer *transfer)
{
    psm2_mq_req_t before = transfer->req;

    linger(rank);
    EQUAL(psm2_mq_test2(&transfer->req, NULL), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(transfer->req, before);
}

void check_nothing_waits(struct rank *rank)
{
    linger(rank);
    EQUAL(psm2_mq_iprobe(rank->mq, 0, 0, NULL), PSM2_MQ_NO_COMPLETIONS);
}

void exchange(struct rank *rank, uint32_t id)
{
    for (uint32_t i = 0; i < 4; i++) {
        struct message message = tagged(TAG(id, i, 0xec), id + i, i < 2 ? SMALL : LARGE);

        if (rank->index == (int)i % 2)
            send_blocking(rank, !rank->index, message);
        else
            receive_blocking(rank, !rank->index, message);
    }
}
