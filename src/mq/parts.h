/* What the files of the message queue share.  Each file calls only match.c, delivery.c and those
 * listed before it.  After them come receive.c, run.c, upcalls.c and mq.c. */
#pragma once

#include "mq/stage.h"
#include "mq/throttle.h"

/* request.c */

/* Gives @request a buffer of its own, of msg.length bytes.  False if memory has run out. */
bool request_attach_buffer(struct request *request);
void request_release_buffer(struct request *request);

/* Adds @sign times a message that no receive has taken to what its peer and the budgets count. */
void request_account(struct request *message, int sign);

/* Adds @sign to the counts that a send with COMPLETION_SILENT is in. */
void request_count_copy(const struct request *copy, int sign);

/* Gives a send its transfer, and takes that away again.  False when memory has run out. */
bool request_begin_rendezvous(struct request *send);
void request_end_rendezvous(struct request *send);

/* stage.c */

/* Readies the stage of a matched receive for @wanted bytes.  @handle is the offer's, or NULL.
 * Returns how many of them the transport must put in the stage's host memory. */
uint64_t stage_prepare_receive(struct request *receive, uint64_t wanted,
                               const struct ptl_export *handle);

/* complete.c */

/* Completes a request that no transport has, once any copies of its stage have ended. */
void request_complete(struct request *request, enum status error);

/* Each ends a request that has been under way: a message may yet wait for a receive or handler. */
void send_finish(struct request *send, enum status error);
void receive_finish(struct request *receive, enum status error);

/* Puts a staged request in @list, which each pass polls. */
void request_await_copies(struct request *request, struct list *list);

/* Completes those in mq.ending whose copies have ended, and returns how many. */
unsigned complete_copied(struct mq *mq);

/* offer.c */

/* Has the data of a matched offer fetched, if the link that the offer came by still stands. */
void offer_accept(struct request *receive);

/* Goes on with the requests whose copies have ended, and returns how many they were. */
unsigned poll_copies(struct mq *mq);

/* throttle.c */

/* The peer's, made if need be, and due to be served.  NULL when memory has run out. */
struct throttle *throttle_get(struct peer *peer);
void throttle_destroy(struct throttle *throttle);

/* Whether a request with awaits_payload has become a receive. */
static inline bool request_is_matched(const struct request *request)
{
    return request->state == REQUEST_MOVING && request->mode != COMPLETION_SILENT;
}

/* For a request with awaits_payload: its payload is arriving; or it never will. */
void payload_stop_awaiting(struct request *request);
void payload_fail(struct request *request);

/* transmit.c */

/* False while a staged eager send's data is on its way to host memory, which the first call starts.
 * A send must be ready before the next three are called. */
bool send_is_ready(struct request *send);

/* Starts to read a staged rendezvous if its transport needs that.  False if the stage has failed.
 */
bool send_read_stage(struct request *send);

/* Gives a send to its transport, and returns whether that was done with it at once. */
bool send_transmit(struct request *send);

/* The same where the transport is known to have no room for it now. */
void send_enqueue(struct request *send);

/* A send that owns a copy of its data, or NULL. */
struct request *send_new_copy(struct peer *peer, struct envelope envelope, const void *data,
                              enum message_kind kind);

/* Sends a copy of a message that flow control does not hold, now or as soon as there is room. */
enum status send_unmatched(struct peer *peer, struct envelope envelope, const void *data,
                           enum message_kind kind);

/* Sends a control message that has no data.  False when memory has run out. */
bool send_control(struct peer *peer, enum control control, uint64_t argument);

/* message.c */

/* A request for a message that no receive has taken, with room for its data unless it is offered.
 * NULL without memory. */
struct request *message_create(struct peer *peer, struct envelope envelope, enum message_kind kind,
                               bool is_offered);

/* The same for a control message, and for one whose @length bytes are to be dropped. */
struct request *message_create_control(struct peer *peer, struct envelope envelope);
struct request *message_create_sink(struct peer *peer, uint32_t length);

/* The posted receive that a message of @length bytes is for, ready for its data; or NULL. */
struct request *message_match(struct peer *peer, struct envelope envelope, enum message_kind kind,
                              uint64_t length);

/* Points a matched eager receive that has a stage at the stage's host memory. */
void message_stage_eager(struct request *receive);

/* Queues a message for a later receive; or lets go of one that will never have any. */
void message_queue_unexpected(struct request *message);
void message_abandon(struct request *message);

/* Turns a control message into an unexpected one that has no data yet. */
void message_queue_envelope(struct request *control, struct envelope envelope,
                            enum message_kind kind);

/* Gives such a message room for its data.  False when memory has run out. */
bool message_make_room(struct request *message);

/* buffered.c: messages whose payloads wait at their sender */

/* Copies an eager send, and sends its envelope.  False, having done nothing, without memory. */
bool buffered_keep(struct throttle *throttle, const struct request *send);

/* Moves a copy from `buffered` to `due`. */
void buffered_make_due(struct throttle *throttle, struct request *copy);
void buffered_take_fetch(struct throttle *throttle, uint64_t number);

/* The requests to store a CONTROL_ENVELOPE or a KIND_PAYLOAD in.  NULL without memory. */
struct request *buffered_begin_envelope(struct throttle *throttle, struct envelope control);
struct request *buffered_begin_payload(struct throttle *throttle, struct envelope payload);

/* Ends a request from buffered_begin_envelope() that has all its data. */
void buffered_take_envelope(struct request *control);

/* A request with awaits_payload has been matched. */
void buffered_want(struct request *receive);

/* Asks for the payloads that are wanted.  Adds to @done.  False if it must be called again. */
bool buffered_serve(struct throttle *throttle, unsigned *done);

/* budget.c: the receiver's part in flow control */

void budget_take_ask(struct throttle *throttle, uint64_t ask);

/* Answers the peer's ask if the rules allow, and returns whether it did. */
bool budget_serve(struct throttle *throttle, bool caller_is_waiting);

/* quota.c: the sender's part */

/* Passes a send on to its transport, now or when the peer is up and the quota allows. */
void quota_send(struct request *send);

void quota_take_grant(struct throttle *throttle, uint64_t grant);

/* Sends what may go, and asks for more.  Adds to @done.  False if it must be called again. */
bool quota_serve(struct throttle *throttle, unsigned *done);

/* flow_control.c */

/* The request to store a control message or a payload in, if it has data.  NULL without memory. */
struct request *flow_control_begin_receive(struct peer *peer, struct envelope envelope,
                                           enum message_kind kind);

/* A control message that has no data.  False when memory has run out. */
bool flow_control_receive(struct peer *peer, struct envelope control);

/* A receive has taken an unexpected message of the peer's. */
void flow_control_note_taken(struct throttle *throttle, uint64_t cost);

/* The link or the connect has ended: fails all that waits. */
void flow_control_end(struct peer *peer);

/* send.c */

/* Decides between eager and rendezvous for a send that was posted while its peer was connecting. */
void send_note_connected(struct request *send);

/* What the fast paths share with the slow ones. */

static ALWAYS_INLINE void send_describe(struct request *send, struct peer *peer,
                                        struct envelope envelope, const void *data, void *context)
{
    struct ptl_msg *msg = &send->msg;

    msg->peer = peer;
    tag_set(&msg->tag, envelope.low, envelope.high);
    msg->buffer = (uint8_t *)data;
    msg->capacity = msg->wanted = msg->length = envelope.length;
    msg->status = STATUS_OK;
    msg->context = context;
    msg->is_send = true;
}

static ALWAYS_INLINE void message_describe(struct request *request, struct peer *peer,
                                           struct envelope envelope)
{
    peer->released = false; /* the message hands its address out again */
    request->msg.peer = peer;
    tag_set(&request->msg.tag, envelope.low, envelope.high);
    request->msg.length = envelope.length;
}

/* Makes a receive that has left its queue ready to take @wanted bytes of the message. */
static ALWAYS_INLINE void message_assign(struct mq *mq, struct request *receive, struct peer *peer,
                                         struct envelope envelope, uint64_t wanted)
{
    if (receive->msg.peer)
        peer->awaited--;
    else
        mq->wildcards--;
    message_describe(receive, peer, envelope);
    receive->msg.wanted = length_saturate(wanted);
    traffic_add(&mq->received[peer->kind], wanted);
}
