/* An endpoint in a world: the real message queue and engine on simulated devices.  Like a sleeping
 * process, it makes a pass only when a packet comes or the engine's deadline does. */
#pragma once

#include "../../support/tagged.h"
#include "ptl_ips/ips.h"
#include "world/device.h"

struct node_spec {
    char name;
    uint32_t host; /* nodes with the same one share a machine */
    uint16_t port;
    uint64_t seed;
    uint32_t uid;
    uuid_t job_key;
    const uint8_t *secret; /* that its key file would hold, or NULL */
    unsigned rails;
    struct personality personality;
    struct config config;
    uint64_t wake_delay;  /* from an arrival to its pass */
    uint64_t packet_cost; /* of receiving one, before the next pass can begin */
};

struct node {
    struct mq mq;
    struct ips *ips; /* NULL while closed */
    struct device *devices[HAL_MAX_RAILS];
    struct world *world;
    struct node_spec spec;
    struct event pass;
    uint64_t next_tick;
    bool caller_is_away;                   /* its passes are the background thread's */
    uint64_t away_until;                   /* it makes no pass before then */
    uint64_t random;                       /* in place of the kernel's */
    void (*after_pass)(struct node *node); /* optional */
};

/* One rail, and every setting at its preset. */
struct node_spec node_spec_default(unsigned index, struct personality personality);

void node_open(struct node *node, struct world *world, const struct node_spec *spec);

/* Ends it as a crash would, with no word to its peers.  What it has not finished completes, and
 * `after_pass` is called once more to free that. */
void node_close(struct node *node);

/* To be called after any call to its queue or engine. */
void node_reschedule(struct node *node);

/* Makes a pass now. */
void node_poll(struct node *node);

/* Its address for @other, which is never freed while the node is open; or NULL without memory. */
struct peer *node_peer(struct node *node, epid_t other);

/* Starts to connect, unless @peer is up or connecting. */
enum status node_connect(struct node *node, struct peer *peer);

/* The oldest completed request, or NULL.  mq_free_request() frees it. */
struct request *node_take_completion(struct node *node);

/* Fails the run if the engine still holds anything on behalf of a message. */
void node_check_idle(const struct node *node);

static inline epid_t node_epid(const struct node *node)
{
    return node->mq.host.epid;
}
