#include "core/census.h"

#include "base/system.h"
#include "mq/throttle.h"

enum { PEERS_AT_ONCE = 4096 };

#define PAUSE (100 * MICROSECOND)

enum concern { HOLDS_SENDS, IS_NOT_UP, IS_BUSY, IS_IDLE };

static enum concern concern_of(const struct peer *peer)
{
    if (peer->throttle && !list_is_empty(&peer->throttle->held) && !peer->throttle->awaits_copy)
        return HOLDS_SENDS;
    if (peer->state != PEER_UP && !peer->released)
        return IS_NOT_UP;
    return peer->sends || peer->copies || peer->awaited || peer->unexpected ? IS_BUSY : IS_IDLE;
}

static void rank_notable(struct census *census, const struct peer *peer)
{
    uint64_t order = (uint64_t)concern_of(peer) << 32 | load_relaxed(&peer->rank);
    unsigned place = census->notable_count;

    for (; place && order < census->notable[place - 1].order; place--)
        census->notable[place] = census->notable[place - 1];
    census->notable[place] = (struct notable){ order, peer->epid };
    census->notable_count += census->notable_count < CENSUS_NOTABLE;
}

static void count_peer(struct census *census, const struct peer *peer)
{
    census->receives += peer->awaited - (peer->throttle ? peer->throttle->fetching : 0);
    census->sends += peer->sends;
    census->buffered_sends += peer->copies;
    census->unexpected += peer->unexpected;
    census->peers_up[peer->kind] += peer->state == PEER_UP;
    census->peers_down += peer->state == PEER_DOWN;
}

void census_take(struct endpoint *ep, struct census *census)
{
    const struct peer *peer;

    *census = (struct census){ 0 };
    for (uint32_t cursor = 0, seen = 1; (peer = peer_next(&ep->mq.host, &cursor)); seen++) {
        count_peer(census, peer);
        rank_notable(census, peer);
        if (seen % PEERS_AT_ONCE == 0) {
            lock_release(&ep->lock);
            fd_wait(NULL, 0, PAUSE);
            lock_visit(&ep->lock);
        }
    }
    /* peer.awaited counts the completions of active messages too. */
    census->receives -= MIN(census->receives, ep->am.completion_ids.count);
    census->receives += ep->mq.wildcards;
}
