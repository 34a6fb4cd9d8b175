/* What an endpoint keeps for an address that it has used.  Callers hold the endpoint's lock. */
#pragma once

#include "fabric/objects.h"

struct remote {
    struct peer *direct;      /* the peer, or NULL while operations are deferred */
    struct peer *peer;        /* whose `context` points here */
    fi_addr_t address;        /* FI_ADDR_NOTAVAIL once it has been removed */
    struct list busy;         /* in fabric_ep.busy_remotes, while either of these has anything */
    struct list deferred;     /* operations that wait for a fence or a connect, in order */
    struct list unanswered;   /* one-sided operations that wait for the target's reply */
    uint32_t operations;      /* all that name it */
    uint32_t deferred_copies; /* the injects among the deferred */
};

static inline struct remote *remote_of(const struct peer *peer)
{
    return load_relaxed(&peer->context);
}

/* The fast path: the peer at @address if a send may go straight to it, or else NULL. */
static ALWAYS_INLINE struct peer *remote_direct(const struct fabric_ep *ep, fi_addr_t address)
{
    return likely(address < ep->remote_room) && likely(ep->remotes[address])
               ? ep->remotes[address]->direct
               : NULL;
}

/* Starts to connect if this is the first use of @address.  Returns 0 or a negative error. */
int remote_get(struct fabric_ep *ep, fi_addr_t address, struct remote **out);

/* The address has left its vector.  What is under way goes on. */
void remote_forget(struct fabric_ep *ep, fi_addr_t address);

/* Brings `direct` and `busy` up to date.  It frees a remote that is forgotten and unused. */
void remote_settle(struct fabric_ep *ep, struct remote *remote);

void remotes_fini(struct fabric_ep *ep);
