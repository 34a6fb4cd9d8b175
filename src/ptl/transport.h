/* A transport as a whole: what an endpoint does with it apart from moving messages, which is
 * struct ptl_ops.  Callers hold the endpoint's lock, except where noted. */
#pragma once

#include "base/log.h"
#include "ptl/ptl.h"

#include <poll.h>

enum { TRANSPORT_MAX_DEVICES = 4, SILENCE_TEXT_MAX = 320 };

/* What is known of why a peer does not answer. */
enum silence {
    SILENCE_UNEXPLAINED,
    SILENCE_EXPLAINED,
    SILENCE_CLOSED_PORT, /* it is gone, or a firewall says so */
};

enum departure {
    DEPARTURE_FORCED,   /* the endpoint closes, and is in a hurry */
    DEPARTURE_GRACEFUL, /* it closes */
    DEPARTURE_EXIT,     /* the process ends with its links up */
};

/* The way to one peer, for queries.  A transport fills in what it has. */
struct route_facts {
    const char *device;
    uint32_t mtu, short_mtu; /* payload bytes in a packet of bulk data, and in any other */
    uint32_t tiny_bytes;     /* that travel in a packet's header */
    uint32_t dma_threshold;
    uint32_t link_gbps;
    bool has_dma;
};

struct transport {
    const struct transport_ops *ops;
    const char *devices[TRANSPORT_MAX_DEVICES]; /* for people; NULL after the last */
    const char *sign_of_death;                  /* the cause to give for LOSS_DIED */
    int listener;                               /* readable when accept() has work; or -1 */
};

/* Only connect() is required.  The others are called only for what a transport has set going. */
struct transport_ops {
    /* Starts to connect to a peer that is PEER_IDLE, or leaves it so to be asked again later.
     * STATUS_UNKNOWN_PEER leaves it to the next transport.  @contact may be NULL. */
    enum status (*connect)(struct transport *transport, struct peer *peer,
                           const struct contact *contact, struct failure *why);

    /* Gives up on a peer that is PEER_CONNECTING. */
    void (*abandon_connect)(struct peer *peer);

    /* Answers the handshakes that wait at `listener`. */
    void (*accept)(struct transport *transport);

    /* Whether @epid is on this host, and this transport would reach it. */
    bool (*is_local)(struct transport *transport, epid_t epid);

    /* The first and last calls of the endpoint's background thread, made without the lock. */
    void (*thread_started)(struct transport *transport);
    void (*thread_stopping)(struct transport *transport);

    /* Wanted every 10 to 100 ms.  Returns how much it has done. */
    unsigned (*housekeep)(struct transport *transport, uint64_t now);

    /* Adds to @fds, at @count, one descriptor for each device that the next arrival will make
     * readable.  Returns the longest sleep, if a pass that follows this call finds nothing. */
    uint64_t (*prepare_sleep)(struct transport *transport, struct pollfd *fds, unsigned *count);
    void (*end_sleep)(struct transport *transport);

    /* When a pass is due even if nothing arrives, or NEVER. */
    uint64_t (*deadline)(const struct transport *transport);

    /* Starts to tell the peers what they need before we leave, for which @time_left may be taken.
     * The caller then makes passes until has_departed(), which it asks every few milliseconds. */
    void (*begin_departure)(struct transport *transport, enum departure how, uint64_t time_left);
    bool (*has_departed)(struct transport *transport);

    /* Ends every link, and frees the transport.  The background thread has stopped. */
    void (*close)(struct transport *transport);

    /* For a peer that is up or connecting: why it may not be answering, and that with the cure. */
    enum silence (*classify_silence)(const struct peer *peer);
    void (*explain_silence)(const struct peer *peer, char text[SILENCE_TEXT_MAX]);

    /* For a peer that is up. */
    void (*describe_route)(const struct transport *transport, const struct peer *peer,
                           struct route_facts *facts);
    void (*apply_service_level)(struct peer *peer);
};
