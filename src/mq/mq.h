/* The matched queue: requests, matching and completion, once for all transports.
 * Callers hold the endpoint's lock.  Nothing here waits. */
#pragma once

#include "base/config.h"
#include "mq/match.h"

struct traffic {
    uint64_t messages, bytes;
};

static inline void traffic_add(struct traffic *traffic, uint32_t bytes)
{
    traffic->messages++;
    traffic->bytes += bytes;
}

struct psm2_mq {
    struct list completed;
    struct pool requests;
    struct gpu *gpu; /* for src/gpu; NULL without PSM2_CUDA */
    uint32_t eager_limit[PTL_KINDS];
    bool closing;
    bool peer_was_lost; /* for src/am, which clears it */
    struct list active; /* active messages that have arrived whole, for src/am */
    struct ptl_host host;
    struct traffic sent[PTL_KINDS], received[PTL_KINDS], sent_active[PTL_KINDS];
    psm2_mq_stats_t stats; /* less what can be derived from those */
    struct receive_queue posted;
    struct arrival_queue unexpected;
    struct list probed;
    uint64_t unexpected_bytes, unexpected_budget, active_bytes;
};

void mq_init(struct psm2_mq *mq, const struct config *config, const psm2_uuid_t job_key,
             uint64_t seed);

/* From now on nothing is matched, and senders that wait for a match are told so. */
void mq_begin_closing(struct psm2_mq *mq);

/* After the transports have closed. */
void mq_fini(struct psm2_mq *mq);

void mq_get_stats(const struct psm2_mq *mq, psm2_mq_stats_t *stats);

static inline struct psm2_mq *mq_of(const struct psm2_epaddr *peer)
{
    return container_of(peer->host, struct psm2_mq, host);
}

/* The calls that return a request return NULL only when memory has run out. */

struct psm2_mq_req *mq_isend(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                             bool synchronous, void *context);

/* The same for a request from mq_new_request(). */
void mq_start_send(struct psm2_mq_req *send, struct psm2_epaddr *peer, struct envelope envelope,
                   const void *data, bool synchronous, void *context);

/* The start of a blocking send.  If it could not be finished at once, @pending is set to a request
 * that will reach REQUEST_DEQUEUED, and that the caller must then free. */
psm2_error_t mq_send(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                     bool synchronous, struct psm2_mq_req **pending);

/* Sends a copy of an active message, now or as soon as there is room. */
psm2_error_t mq_send_active(struct psm2_epaddr *peer, struct envelope envelope, const void *data);

struct psm2_mq_req *mq_irecv(struct psm2_mq *mq, struct pattern pattern, void *buffer,
                             uint32_t length, void *context);

/* Whether mq_irecv() would do no more than mq_post_receive(). */
static ALWAYS_INLINE bool mq_can_just_post(const struct psm2_mq *mq,
                                           const struct psm2_epaddr *source)
{
    return likely(arrival_queue_is_empty(&mq->unexpected)) &&
           !(source && unlikely(source->unwatched));
}

static ALWAYS_INLINE void mq_give_buffer(struct psm2_mq_req *receive, void *buffer, uint32_t length,
                                         void *context)
{
    receive->msg.user.buf = buffer;
    receive->msg.user.buf_len = length;
    receive->msg.user.context = context;
}

/* For a new request with its buffer, which no waiting message matches. */
void mq_post_receive(struct psm2_mq *mq, struct psm2_mq_req *receive, struct pattern pattern);

/* Takes a message that arrival_queue_find() gave out of matching, for mq_receive_probed(). */
void mq_claim(struct psm2_mq_req *message);
void mq_receive_probed(struct psm2_mq_req *message, void *buffer, uint32_t length, void *context);

/* Completes a posted receive with @error and no data. */
void mq_withdraw(struct psm2_mq_req *receive, psm2_error_t error);

/* Fails the posted receives that name @peer. */
void mq_withdraw_from(struct psm2_epaddr *peer);

/* Frees a message that has left the `unexpected`, `probed` or `active` queue. */
void mq_discard(struct psm2_mq_req *message);

/* A request in its free state has no flag or stage, and msg.id, msg.moved and msg.granted at 0. */
static ALWAYS_INLINE struct psm2_mq_req *mq_new_request(struct psm2_mq *mq)
{
    struct psm2_mq_req *request = pool_get(&mq->requests);

    if (likely(request))
        request->mq = mq;
    return request;
}

static ALWAYS_INLINE void mq_free_request(struct psm2_mq_req *request)
{
    struct psm2_mq *mq = request->mq;

    request->msg.is_send = request->msg.is_active = false;
    request->msg.is_rendezvous = request->msg.is_declined = false;
    request->state = REQUEST_FREE;
    request->audience = AUDIENCE_USER;
    request->index = 0;
    request->is_whole = request->is_handled = request->is_suspect = false;
    pool_put(&mq->requests, request);
}

static ALWAYS_INLINE void mq_queue_completion(struct psm2_mq *mq, struct psm2_mq_req *request)
{
    request->state = REQUEST_COMPLETE;
    list_append(&mq->completed, &request->msg.link);
}

/* Gives @request a buffer of its own, of user.send_msglen bytes.  False if memory has run out. */
bool mq_attach_buffer(struct psm2_mq_req *request);
void mq_release_buffer(struct psm2_mq_req *request);

/* The halves of ptl_up_done(). */
void mq_finish_send(struct psm2_mq_req *send, psm2_error_t error);
void mq_finish_receive(struct psm2_mq_req *receive, psm2_error_t error);
