/* Sends and receives, from their start to the model's verdict. */
#include <sched.h>

#include "check.h"
#include "rank.h"

struct request {
    psm2_mq_req_t handle;
    struct buffer buffer;
};

static struct request sends[MAX_MESSAGES], receives[MAX_MESSAGES];

static void note_item(const struct rank *rank, const char *kind, int item)
{
    ledger->items[rank->index] = item;
    note("%s %d", kind, item);
}

/* Every fourth request is polled for, and the others are waited for. */
static psm2_mq_status2_t await_status(struct rank *rank, struct request *request, int item)
{
    psm2_mq_status2_t status;

    if (item % 4) {
        OK(psm2_mq_wait2(&request->handle, &status));
    } else {
        while (psm2_mq_test2(&request->handle, &status) != PSM2_OK) {
            if (psm2_poll(rank->ep) != PSM2_OK)
                sched_yield();
        }
    }
    CHECK(status.context == request);
    return status;
}

void start_send(struct rank *rank, int message)
{
    const struct message *sent = &program.messages[message];
    const uint32_t flags = sent->is_synchronous ? PSM2_MQ_FLAG_SENDSYNC : 0;
    struct request *send = &sends[message];
    psm2_epaddr_t to = rank->addresses[sent->to];
    psm2_mq_tag_t tag = message_tag(message);

    note_item(rank, "message", message);
    send->buffer = buffer_new(sent->length, message % 64);
    buffer_fill(&send->buffer, message);
    if (sent->is_blocking) {
        OK(psm2_mq_send2(rank->mq, to, flags, &tag, send->buffer.data, sent->length));
        model_sent(message);
        buffer_free(&send->buffer);
    } else {
        OK(psm2_mq_isend2(rank->mq, to, flags, &tag, send->buffer.data, sent->length, send,
                          &send->handle));
    }
}

void reap_send(struct rank *rank, int message)
{
    if (!sends[message].handle)
        return;
    note_item(rank, "message", message);
    psm2_mq_status2_t status = await_status(rank, &sends[message], message);

    model_check_send(message, &status);
    buffer_free(&sends[message].buffer);
}

void test_send(struct rank *rank, int message)
{
    psm2_mq_status2_t status;

    note_item(rank, "message", message);
    if (!sends[message].handle || psm2_mq_test2(&sends[message].handle, &status) != PSM2_OK)
        return;
    model_check_send(message, &status);
    buffer_free(&sends[message].buffer);
}

void forget_sends(void)
{
    for (int message = 0; message < program.message_count; message++) {
        if (sends[message].handle)
            buffer_free(&sends[message].buffer);
        sends[message].handle = NULL;
    }
}

static bool claim(struct rank *rank, int receive)
{
    const struct receive *asked = &program.receives[receive];
    psm2_mq_tag_t tag = receive_tag(asked), selector = receive_selector(asked);
    psm2_mq_status2_t status;

    if (psm2_mq_improbe2(rank->mq, source_address(rank, asked->source), &tag, &selector,
                         &receives[receive].handle, &status) != PSM2_OK)
        return false;
    model_check_match(receive, &status);
    return true;
}

static void post(struct rank *rank, int receive)
{
    const struct receive *asked = &program.receives[receive];
    psm2_mq_tag_t tag = receive_tag(asked), selector = receive_selector(asked);
    struct request *request = &receives[receive];

    request->buffer = buffer_new(asked->room, receive % 64);
    OK(psm2_mq_irecv2(rank->mq, source_address(rank, asked->source), &tag, &selector, 0,
                      request->buffer.data, asked->room, request, &request->handle));
}

/* A message that is claimed here gets its buffer only when it is reaped. */
void start_receive(struct rank *rank, int receive)
{
    const struct receive *asked = &program.receives[receive];

    note_item(rank, "receive", receive);
    ledger->is_asked_for[asked->group] = true;
    if (asked->ending == GETS_IF_SENT && !ledger->is_sent[asked->index]) {
        claim(rank, receive);
    } else if (asked->is_probed) {
        while (!claim(rank, receive))
            sched_yield();
    } else {
        post(rank, receive);
    }
}

void reap_receive(struct rank *rank, int receive)
{
    const struct receive *asked = &program.receives[receive];
    struct request *request = &receives[receive];

    if (!request->handle)
        return;
    note_item(rank, "receive", receive);
    if (!request->buffer.data) {
        request->buffer = buffer_new(asked->room, receive % 64);
        OK(psm2_mq_imrecv(rank->mq, 0, request->buffer.data, asked->room, request,
                          &request->handle));
    }
    if (asked->ending == IS_CANCELLED)
        OK(psm2_mq_cancel(&request->handle));
    psm2_mq_status2_t status = await_status(rank, request, receive);

    model_check_receive(receive, &status, &request->buffer);
    buffer_free(&request->buffer);
}
