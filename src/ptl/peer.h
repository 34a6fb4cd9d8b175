/* The endpoints that one endpoint knows, and what its transports share. */
#pragma once

#include "base/ids.h"
#include "base/map.h"
#include "base/pool.h"
#include "base/rank.h"
#include "base/status.h"
#include "ptl/epid.h"

#include <uuid.h>

enum ptl_kind { PTL_SELF, PTL_SHM, PTL_IPS, PTL_KINDS };

enum peer_state {
    PEER_IDLE,       /* no transport has it; a connect starts here, or comes back to try again */
    PEER_CONNECTING, /* a transport is at its handshake */
    PEER_UP,
    PEER_DOWN, /* the handshake failed or the peer was lost; `error` says why */
};

/* Why a link has ended. */
enum loss {
    LOSS_CLOSED,  /* the peer closed its endpoint */
    LOSS_DIED,    /* its process ended without doing so */
    LOSS_RESET,   /* it broke the link, or has forgotten it */
    LOSS_LEAVING, /* from here on we ended it: by closing, exiting or a forced disconnect */
    LOSS_SILENT,
    LOSS_RULES, /* the peer broke those of the protocol */
    LOSS_DEVICE,
};

/* A peer outlives its link, because users hold its address.  It is freed with the endpoint, or when
 * it is down, the user has disconnected, and no request or status can name it. */
struct peer {
    void *link;                /* the transport's own */
    const struct ptl_ops *ops; /* unless PEER_UP, a transport that fails everything */
    struct ptl_host *host;
    uint8_t kind;  /* enum ptl_kind */
    uint8_t state; /* enum peer_state */
    uint8_t error; /* enum status */
    uint8_t service_level;
    bool unwatched;            /* its death would go unnoticed; see ptl_ops.watch */
    bool released;             /* by the user's disconnect, and not handed out since */
    uint8_t loss;              /* enum loss, of its last link */
    bool was_named : 1;        /* by a connect or disconnect of the user's, ever */
    bool connected : 1;        /* by a connect of the user's, since the last disconnect */
    bool pinned : 1;           /* a status may name it after the last disconnect */
    bool takes_no_replies : 1; /* for src/am */
    bool seen_on_host : 1;     /* for src/ptl_shm: its listener has taken a connection */
    uint32_t callers;          /* that keep it from being freed, such as a disconnect */

    uint32_t awaited;        /* posted receives that name it, and completions that it owes */
    uint32_t unexpected;     /* its messages that wait for a receive or a handler */
    uint32_t sends;          /* of the user's, not yet complete */
    uint32_t copies;         /* sends that the user has seen complete, and that wait in a copy */
    uint32_t active_backlog; /* those of them that are active messages */
    uint32_t session;        /* counts the links that it has had */

    /* Flow control; see mq/throttle.h. */
    uint32_t quota;   /* what may be sent to it before the reserve is needed */
    uint32_t backlog; /* what its unexpected messages cost, modulo 2^32 */
    bool has_reserve : 1;
    unsigned asked : 2;        /* enum urgency, since its last grant */
    unsigned grants_heard : 1; /* these two count modulo 2 */
    unsigned grants_given : 1;
    unsigned burst_length : 4; /* for core/burst.c: its flushes in the burst of this number */
    unsigned burst_number : 23;
    struct throttle *throttle; /* NULL while flow control has nothing more to remember */

    uint64_t session_start; /* by the transport's clock */

    epid_t epid;
    _Atomic(void *) context; /* the user sets and reads these two without the lock */
    _Atomic(const char *) label;
    _Atomic uint32_t rank; /* from its hello, or RANK_UNKNOWN; read without the lock too */
    uint32_t connects;     /* that are under way */
};

struct ptl_host {
    /* Set by a transport that has put work off until the next pass, which may never come.  That
     * pass clears it. */
    bool deferred;
    epid_t epid;
    uuid_t job_key;
    struct ids transfers; /* those that have an id */
    struct map peers;
    struct pool peer_pool, transfer_pool;
    uint8_t service_level;   /* for new peers */
    uint32_t quota_grant;    /* what a new link may send, and each grant adds */
    uint32_t rank;           /* of this process, or RANK_UNKNOWN */
    struct keyring *keyring; /* with PSM2_KEY_FILE, or else NULL */
};

void ptl_host_init(struct ptl_host *host, const uuid_t job_key, uint64_t seed);
void ptl_host_fini(struct ptl_host *host);

struct peer *peer_find(const struct ptl_host *host, epid_t epid);

/* Finds the peer, or makes it in PEER_IDLE.  NULL when memory has run out. */
struct peer *peer_get(struct ptl_host *host, epid_t epid);

/* Whether a connect is under way, so that requests wait for its result. */
static inline bool peer_is_connecting(const struct peer *peer)
{
    return peer->state == PEER_CONNECTING || (peer->state == PEER_IDLE && peer->connects);
}

/* The user has connected, and keeps the address until a disconnect releases it. */
void peer_hand_out(struct peer *peer);
void peer_release(struct peer *peer);

/* Frees @peer if nothing can refer to it any more. */
void peer_collect(struct peer *peer);

/* Walks the peers: start @cursor at 0, and stop at NULL.  Peers must not come or go meanwhile. */
struct peer *peer_next(const struct ptl_host *host, uint32_t *cursor);

/* A transport reports the state of its handshake or link. */
void peer_set_connecting(struct peer *peer, enum ptl_kind kind, void *link);
void peer_set_idle(struct peer *peer);
void peer_set_up(struct peer *peer, enum ptl_kind kind, const struct ptl_ops *ops, void *link);

/* The transport must have finished every message of the peer's that it held. */
void peer_set_down(struct peer *peer, enum status error);
