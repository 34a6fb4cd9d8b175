#include "core/counters.h"

#include "core/names.h"
#include "network/network.h"

#include <stdio.h>

struct line {
    char text[3 * FAILURE_TEXT_MAX];
    size_t length;
};

static void append_counter(void *argument, const char *name, uint64_t count)
{
    struct line *line = argument;
    size_t room = sizeof(line->text) - line->length;
    size_t wanted = snprintf(line->text + line->length, room, " %s=%" PRIu64, name, count);

    line->length += MIN(wanted, room - 1);
}

static void print_network_counters(const struct transport *network)
{
    struct line line = { .length = 0 };

    network_visit_counters(network, append_counter, &line);
    log_warning("  %s:%s", network->devices[0], line.text);
}

void counters_print(struct endpoint *ep)
{
    const struct mq *mq = &ep->mq;
    char name[EPID_TEXT_MAX];

    log_warning("counters of %s: peers=%" PRIu32 " rendezvous_sent=%" PRIu64 " unexpected=%" PRIu64
                " unexpected_bytes=%" PRIu64,
                epid_describe(mq->host.epid, name), mq->host.peers.count,
                mq->sent_by_rendezvous.messages, mq->arrived_early.messages,
                mq->arrived_early.bytes);
    for (unsigned kind = 0; kind < PTL_KINDS; kind++)
        log_warning("  %s: sent=%" PRIu64 " sent_bytes=%" PRIu64 " received=%" PRIu64
                    " received_bytes=%" PRIu64 " active_sent=%" PRIu64
                    " active_sent_bytes=%" PRIu64,
                    ptl_names[kind], mq->sent[kind].messages, mq->sent[kind].bytes,
                    mq->received[kind].messages, mq->received[kind].bytes,
                    mq->sent_active[kind].messages, mq->sent_active[kind].bytes);
    if (ep->transports[PTL_IPS])
        print_network_counters(ep->transports[PTL_IPS]);
}
