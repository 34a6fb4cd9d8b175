/* What we still owe a peer. */
#include "mq/parts.h"

struct traffic mq_undelivered(const struct peer *peer)
{
    struct traffic undelivered = { 0 };

    if (peer->ops->unacknowledged)
        undelivered = peer->ops->unacknowledged(peer);
    undelivered.messages += peer->copies;
    return undelivered;
}

bool mq_may_be_dead(const struct peer *peer)
{
    return peer->ops->may_be_dead && peer->ops->may_be_dead(peer);
}

bool mq_owes(const struct peer *peer, enum owed what)
{
    if (mq_may_be_dead(peer))
        what = OWED_MESSAGES;
    if (peer->copies || (what == OWED_SENDS && peer->sends))
        return true;
    if (!peer->ops->is_flushed || peer->ops->is_flushed(peer))
        return false;
    return what != OWED_MESSAGES || mq_undelivered(peer).messages;
}
