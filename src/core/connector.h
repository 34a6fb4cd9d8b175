/* Takes a list of peers through their handshakes, a few hundred at a time.  It never waits: whoever
 * waits for a connect advances it, and housekeeping advances the others.  Callers of all but
 * connector_create() hold the endpoint's lock. */
#pragma once

#include "core/endpoint.h"

struct connect_target {
    epid_t epid;
    bool is_wanted;
    uint32_t session;   /* the peer's, at the start */
    enum status result; /* once finished */
    struct peer *peer;  /* NULL if not wanted, or without memory; once finished, unless connected */
};

struct connect {
    struct endpoint *ep;
    bool is_unattended; /* nobody waits, and the user has had the address from the start */
    struct list link;   /* then in endpoint.connects */
    size_t count;
    size_t settled; /* the peers before it are up or down */
    uint64_t start, deadline, next_retry;
    uint64_t report_at;     /* when to report silent peers, unless an answer comes first */
    struct contact contact; /* of its only target; or all zeroes */
    epid_t explained;       /* the peer that `failure` is about */
    struct failure failure; /* once finished with an error, the text for it */
    struct connect_target targets[];
};

/* The caller fills in each target's epid and is_wanted, and frees it.  NULL without memory. */
struct connect *connector_create(struct endpoint *ep, size_t count, uint64_t deadline);

void connector_start(struct connect *connect);

/* Starts the handshakes that are due, and returns whether every peer is up or down. */
bool connector_advance(struct connect *connect);

/* Gives up on the unsettled peers, fills in the results, and returns the worst. */
enum status connector_finish(struct connect *connect);

/* The first finishes and frees the connects in endpoint.connects that are over, and the second all
 * of them. */
void connector_housekeep(struct endpoint *ep);
void connector_abandon_all(struct endpoint *ep);
