/* The matched queue: requests, matching and completion, once for all transports.
 * Callers hold the endpoint's lock.  Nothing here waits, but for COPY_POLL_TIME in mq/stage.h. */
#pragma once

#include "base/config.h"
#include "mq/match.h"

/* What the end of a link has cost. */
struct damage {
    uint64_t completed_sends; /* that may not have arrived */
    uint32_t unfinished_sends;
    uint32_t broken_messages; /* from the peer, begun and not finished */
    uint32_t waiting_receives;
    bool was_agreed; /* by both ends, in a forced disconnect */
};

/* What people may need to be told.  Any may be NULL. */
struct mq_reports {
    void (*held_for_long)(struct peer *receiver);
    void (*silent)(struct peer *peer, unsigned seconds);
    void (*lost)(struct peer *peer, const struct damage *damage);
    void (*path_changed)(struct peer *peer, const struct path_change *change);
};

struct mq {
    struct list completed;
    struct pool requests;
    uint32_t eager_limit[PTL_KINDS];
    uint32_t wildcards; /* posted receives that name no source */
    bool closing;
    bool has_work;         /* for mq_progress() */
    bool peer_was_lost;    /* for src/am, which clears it */
    struct list active;    /* active messages that have arrived whole, for src/am */
    struct list one_sided; /* likewise those of KIND_RMA, for the front end */
    struct list throttles; /* those that the next pass must serve */
    struct ptl_host host;
    struct traffic sent[PTL_KINDS], received[PTL_KINDS], sent_active[PTL_KINDS];
    struct traffic sent_by_rendezvous, arrived_early;
    struct traffic buffered_early; /* those of the last whose data came too */
    struct receive_queue posted[MATCHED_KINDS];
    struct arrival_queue unexpected[MATCHED_KINDS];
    struct list probed;
    struct list dequeued; /* complete requests that the user has taken, and not yet freed */
    uint64_t unexpected_bytes, unexpected_budget, active_bytes;
    uint32_t finished; /* counts the requests and messages that did not end on a fast path */
    uint32_t drops;    /* counts the peers that were given up with completed sends undelivered */

    /* Whether this endpoint is waiting for something, so that its budget must give way. */
    const struct pattern *failed_probe;    /* during the pass that the probe makes */
    uint32_t held_sends, rendezvous_sends; /* not yet complete */
    uint32_t young_sends[2]; /* the rendezvous that began since the last tick, and the one before */
    uint64_t ticks;

    /* For a front end that has a part in passes; see core/endpoint.h. */
    bool takes_one_sided;
    uint32_t failed_copies; /* of mq_send_copy(), since the front end last took the count */
    uint32_t peers_failed;  /* counts the links that have ended, and the connects that failed */

    /* Chooses what takes a message of @length bytes that a COMPLETION_DIVIDED receive has matched:
     * that receive, or mq_cut_receive() of it.  NULL if it has withdrawn the receive. */
    struct request *(*divide)(struct request *receive, uint64_t length);

    struct damage damage; /* of the link that is ending */
    struct mq_reports reports;

    /* Staged requests that wait for a copy.  Their peers are pinned, as nothing else counts them.
     */
    struct list postponed; /* receives that have yet to accept their offers */
    struct list ending;    /* those that wait for nothing else, in order */
    bool awaits_copy;      /* set on finding any copy unfinished, for src/core, which clears it */
};

void mq_init(struct mq *mq, const struct config *config, const uuid_t job_key, uint64_t seed);

/* From now on nothing is matched, and senders that wait for a match are told so. */
void mq_begin_closing(struct mq *mq);

/* After the transports have closed. */
void mq_fini(struct mq *mq);

static inline struct mq *mq_of(const struct peer *peer)
{
    return container_of(peer->host, struct mq, host);
}

/* The user's memory for one message, classified once by whoever posts it. */
struct buffer {
    void *address;
    uint64_t length;
    struct stage *stage; /* NULL if the CPU may use it.  A post takes it over, even if it fails */
};

/* A send, but for its data. */
struct outgoing {
    struct peer *peer;
    uint64_t tag_low;
    uint32_t tag_high;
    enum message_kind kind; /* a matched one */
    enum completion_level level;
    enum completion_mode mode; /* queued or awaited */
    void *context;
};

/* Each returns NULL only when memory has run out.  While the peer is connecting, the request waits
 * for that, and fails if the connect does. */
struct request *mq_isend(const struct outgoing *outgoing, struct buffer buffer);
struct request *mq_irecv(struct mq *mq, struct pattern pattern, struct buffer buffer,
                         void *context);

static ALWAYS_INLINE bool mq_is_eager_length(const struct mq *mq, const struct peer *peer,
                                             uint64_t length)
{
    return likely(length <= mq->eager_limit[peer->kind]);
}

/* The fast paths of a send, for a tagged message in host memory at LEVEL_COPIED. */

/* For a message of an eager length, and a request from mq_new_request(). */
void mq_start_send(struct mq *mq, struct request *send, struct peer *peer, struct envelope envelope,
                   const void *data, void *context);

/* Sends the message without a request, or does nothing and returns false. */
bool mq_try_send(struct peer *peer, struct envelope envelope, const void *data);

/* Sends a copy of a message of a matched kind, which counts as complete at once.  It is eager, but
 * waits for its quota, and for a connect. */
enum status mq_send_copy(struct peer *peer, struct envelope envelope, const void *data,
                         enum message_kind kind);

/* Each sends a copy of a message that flow control does not hold, now or as soon as there is room.
 */
enum status mq_send_active(struct peer *peer, struct envelope envelope, const void *data);
enum status mq_send_one_sided(struct peer *peer, struct envelope envelope, const void *data);

/* True only if mq_irecv() would do no more than mq_post_receive().  Every unexpected message has a
 * cost, so one test stands for all their queues. */
static ALWAYS_INLINE bool mq_can_just_post(const struct mq *mq, const struct peer *source)
{
    return likely(!mq->unexpected_bytes) && !(source && unlikely(source->unwatched));
}

static ALWAYS_INLINE void mq_give_buffer(struct request *receive, void *buffer, uint64_t length,
                                         void *context)
{
    receive->msg.buffer = buffer;
    request_set_capacity(receive, length);
    receive->msg.context = context;
}

/* For a new request with its buffer, which no waiting message matches. */
void mq_post_receive(struct mq *mq, struct request *receive, struct pattern pattern);

/* Sets `pinned` in the peer of every request that waits for a copy, or is complete and not freed.
 */
void mq_pin_named_peers(struct mq *mq);

/* The oldest unexpected message that fits @pattern, or NULL. */
static inline struct request *mq_find_unexpected(struct mq *mq, const struct pattern *pattern)
{
    return arrival_queue_find(&mq->unexpected[pattern->kind], pattern);
}

/* Takes such a message out of matching, for mq_receive_probed(). */
void mq_claim(struct request *message);
void mq_receive_probed(struct request *message, struct buffer buffer, void *context);

/* Takes the first @length bytes of a posted receive's buffer for a receive of their own, which is
 * in no queue and is about to be matched.  NULL without memory. */
struct request *mq_cut_receive(struct request *receive, uint64_t length);

/* Completes a posted receive with @error and no data. */
void mq_withdraw(struct request *receive, enum status error);

/* Fails the posted receives that name @peer. */
void mq_withdraw_from(struct peer *peer);

/* Frees a message that has left the `unexpected`, `probed`, `active` or `one_sided` queue. */
void mq_discard(struct request *message);

/* A request in its free state is a tagged receive with no flag, stage or transfer, and msg.moved 0.
 */
static ALWAYS_INLINE struct request *mq_new_request(struct mq *mq)
{
    struct request *request = pool_get(&mq->requests);

    if (likely(request))
        request->mq = mq;
    return request;
}

static ALWAYS_INLINE void mq_free_request(struct request *request)
{
    struct mq *mq = request->mq;

    request->msg.kind = KIND_TAGGED;
    request->msg.level = LEVEL_COPIED;
    request->msg.is_send = false;
    request->state = REQUEST_FREE;
    request->mode = COMPLETION_QUEUED;
    request->index = request->long_members = 0;
    request->is_whole = request->is_handled = request->is_suspect = request->awaits_payload = false;
    pool_put(&mq->requests, request);
}

static ALWAYS_INLINE void mq_queue_completion(struct mq *mq, struct request *request)
{
    request->state = REQUEST_COMPLETE;
    list_append(&mq->completed, &request->msg.link);
}

/* Flow control; mq/throttle.h explains it. */

/* Follows each pass over the transports, if `has_work`.  Returns how much it has sent or completed.
 */
unsigned mq_progress(struct mq *mq, bool caller_is_away);

/* Wanted every 10 to 100 ms, before a pass. */
void mq_tick(struct mq *mq, uint64_t now);

/* The sends to @peer that the user may have seen complete, and that would be lost if we left now.
 * The bytes are only those that the transport has taken. */
struct traffic mq_undelivered(const struct peer *peer);

/* Has @peer take all that waits for it here, whatever its budget. */
void mq_begin_leaving(struct peer *peer);

bool mq_holds_sends(const struct peer *peer);

/* The copies that have yet to leave for @peer.  A buffered payload is not among them: it may stay
 * until a message that is sent after it has been received. */
uint32_t mq_unsent_copies(const struct peer *peer);

/* Fails the sends to @peer that are still held. */
void mq_fail_held(struct peer *peer);

/* Breaks the link, in later passes, once neither end has a completed send left to deliver. */
void mq_begin_breaking(struct peer *peer);

/* For the state of a link, for people: a clause to append, or "". */
const char *mq_describe_flow_control(const struct peer *peer);

enum owed {
    OWED_MESSAGES, /* the sends that the user may have seen complete */
    OWED_ANSWERS,  /* and what peers need for their own requests to complete */
    OWED_SENDS,    /* and the sends that are not complete */
};

bool mq_may_be_dead(const struct peer *peer);

/* Whether we must stay for @peer's sake.  One that may be dead is owed only OWED_MESSAGES. */
bool mq_owes(const struct peer *peer, enum owed what);
