#include "rank.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "check.h"

enum { NO_TIMEOUT = 0, NAP_US = 100 };

static void open_endpoint(struct rank *rank, int endpoint)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_epid_t epid;

    if (!rank->has_library) {
        OK(psm2_init(&major, &minor));
        check_install_error_handler();
    }
    *rank = (struct rank){ .index = rank->index, .has_library = true };
    OK(psm2_ep_open(ledger->key, NULL, &rank->ep, &epid));
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &rank->mq));
    ledger->epids[endpoint] = epid;
}

static void connect_to(struct rank *rank, int endpoint)
{
    psm2_error_t error;
    psm2_epid_t epid;

    while (!(epid = ledger->epids[endpoint]))
        usleep(NAP_US);
    OK(psm2_ep_connect(rank->ep, 1, &epid, NULL, &error, &rank->addresses[endpoint], NO_TIMEOUT));
    OK(error);
}

static void disconnect_from(struct rank *rank, int endpoint, int mode)
{
    psm2_error_t error;

    OK(psm2_ep_disconnect2(rank->ep, 1, &rank->addresses[endpoint], NULL, &error, mode,
                           NO_TIMEOUT));
    OK(error);
}

static void end_endpoint(struct rank *rank, enum action how)
{
    if (how == EXIT)
        exit(EXIT_SUCCESS);
    if (how == FINALIZE)
        OK(psm2_finalize());
    else
        OK(psm2_ep_close(rank->ep, how == CLOSE ? PSM2_EP_CLOSE_GRACEFUL : PSM2_EP_CLOSE_FORCE,
                         NO_TIMEOUT));
    rank->has_library = how != FINALIZE;
    forget_sends();
}

static void probe_in_vain(struct rank *rank, int source, int group)
{
    const struct receive asked = { source, group, .selection = BY_GROUP };
    psm2_mq_tag_t tag = receive_tag(&asked), selector = receive_selector(&asked);
    psm2_mq_status2_t status;

    if (psm2_mq_iprobe2(rank->mq, source_address(rank, source), &tag, &selector, &status) ==
        PSM2_OK)
        FAIL("a probe found message %u, which should not be there", status.msg_tag.tag2);
}

static void idle(struct rank *rank, const struct step *step)
{
    if (step->action == AWAIT_PROBING)
        probe_in_vain(rank, step->endpoint, UNUSED_GROUP);
    else if (step->action == AWAIT_POLLING || step->action == POLL)
        psm2_poll(rank->ep);
    usleep(NAP_US);
}

static void await_ranks(struct rank *rank, const struct step *step)
{
    for (int other = 0; other < program.rank_count; other++) {
        while (ledger->steps_done[other] < step->until[other])
            idle(rank, step);
    }
}

static void for_each(struct rank *rank, struct range range, void (*act)(struct rank *, int))
{
    for (int item = range.first; item < range.end; item++)
        act(rank, item);
}

static void reap_if_eager(struct rank *rank, int message)
{
    if (!needs_receive(&program.messages[message]))
        reap_send(rank, message);
}

/* A claimed message is reaped at once, since its sender may be blocked until then. */
static void receive_in_turns(struct rank *rank, struct range range, int at_a_time)
{
    for (int first = range.first; first < range.end; first += at_a_time) {
        const struct range turn = { first, MIN(first + at_a_time, range.end) };

        for (int receive = turn.first; receive < turn.end; receive++) {
            start_receive(rank, receive);
            if (program.receives[receive].is_probed)
                reap_receive(rank, receive);
        }
        for_each(rank, turn, reap_receive);
    }
}

static void take_step(struct rank *rank, const struct step *step)
{
    switch (step->action) {
    case OPEN:
        open_endpoint(rank, step->endpoint);
        break;
    case CONNECT:
        connect_to(rank, step->endpoint);
        break;
    case DISCONNECT:
        disconnect_from(rank, step->endpoint, PSM2_EP_DISCONNECT_GRACEFUL);
        break;
    case FORCE_DISCONNECT:
        disconnect_from(rank, step->endpoint, PSM2_EP_DISCONNECT_FORCE);
        break;
    case CLOSE:
    case FORCE_CLOSE:
    case FINALIZE:
    case EXIT:
        end_endpoint(rank, step->action);
        break;
    case AWAIT_OUTSIDE:
    case AWAIT_POLLING:
    case AWAIT_PROBING:
        await_ranks(rank, step);
        break;
    case COMPUTE:
    case POLL:
        for (int waited_us = 0; waited_us < 1000 * step->amount; waited_us += NAP_US)
            idle(rank, step);
        break;
    case SEND:
        for_each(rank, step->range, start_send);
        break;
    case REAP_EAGER:
        for_each(rank, step->range, reap_if_eager);
        break;
    case REAP_SENDS:
        for_each(rank, step->range, reap_send);
        break;
    case TEST_SENDS:
        for_each(rank, step->range, test_send);
        break;
    case EXPECT_HELD:
        model_check_held(step->range);
        break;
    case START_RECEIVES:
        for_each(rank, step->range, start_receive);
        break;
    case REAP_RECEIVES:
        for_each(rank, step->range, reap_receive);
        break;
    case RECEIVE:
        receive_in_turns(rank, step->range, step->amount);
        break;
    case EXPECT_EMPTY:
        probe_in_vain(rank, ANY_SOURCE, step->amount);
        break;
    }
}

void rank_run(int index)
{
    struct rank rank = { .index = index };
    atomic_int *done = &ledger->steps_done[index];

    check_name_thread(index);
    for (; *done < program.step_counts[index]; ++*done) {
        note("step %d.%d", index, *done);
        ledger->items[index] = NO_ITEM;
        take_step(&rank, &program.steps[index][*done]);
    }
    exit(EXIT_SUCCESS);
}
