/* Sends and receives that verify their own data and status. Both ends describe a message in the
 * same way, and so know what it should hold. Peers are given as rank numbers.
 */
#ifndef API_TRANSFER_H
#define API_TRANSFER_H

#include "buffer.h"
#include "job.h"

#define TAG(word0, word1, word2) ((psm2_mq_tag_t){ .tag = { (word0), (word1), (word2) } })
#define ALL_BITS TAG(UINT32_MAX, UINT32_MAX, UINT32_MAX)
#define NO_BITS TAG(0, 0, 0)

enum {
    KIB = 1024,
    MIB = 1024 * KIB,
    SMALL = 100,       /* eager on every transport */
    LARGE = MIB + 333, /* a rendezvous on every transport */
};

/* One length for each way that a transport is likely to carry a message, shortest first. */
enum { KINDS = 8 };
extern const uint32_t kind_lengths[KINDS];

struct message {
    psm2_mq_tag_t tag;
    uint32_t length;
    uint32_t seed;
    uint32_t flags;
};

/* A request and its buffer. Its address is the request's context. */
struct transfer {
    psm2_mq_req_t req;
    struct buffer buffer;
    struct message sent; /* for a send */
    psm2_epaddr_t destination;
    /* For a case that reaps the request in another thread. */
    psm2_mq_status2_t status;
    atomic_bool reaped;
};

/* A message with @id as its seed and as word 0 of its tag. */
struct message numbered(uint32_t id, uint32_t length);
struct message tagged(psm2_mq_tag_t tag, uint32_t id, uint32_t length);
struct message synchronous(struct message message);
uint64_t low_64_bits(psm2_mq_tag_t tag);
void check_tag(psm2_mq_tag_t actual, psm2_mq_tag_t expected);

/* Buffers take each offset in a cache line in turn. This sets the next one for this thread. */
void set_next_offset(size_t offset);

/* These make a transfer and start nothing. */
struct transfer *new_send(psm2_epaddr_t destination, struct message message);
struct transfer *new_receive(uint32_t room);
void free_transfer(struct transfer *transfer);

void send_blocking(struct rank *rank, int to, struct message message);
struct transfer *start_send(struct rank *rank, int to, struct message message);
struct transfer *post_receive(struct rank *rank, int from, psm2_mq_tag_t tag,
                              psm2_mq_tag_t selector, uint32_t room);
/* Posts a receive for just this message. */
struct transfer *post_for(struct rank *rank, int from, struct message message);

/* These check a status and the buffer, and free the transfer. A short buffer must be truncated. */
void verify_send(struct transfer *send, const psm2_mq_status2_t *status);
void verify_receive(struct transfer *receive, const psm2_mq_status2_t *status, psm2_epaddr_t source,
                    struct message message);

/* These wait first. */
void finish_send(struct transfer *send);
void finish_receive(struct rank *rank, struct transfer *receive, int from, struct message message);
void finish_unreachable(struct transfer *transfer);
void receive_blocking(struct rank *rank, int from, struct message message);

/* Cancels a receive that nothing has matched, and frees it. */
void withdraw(struct transfer *receive);

/* Probes until the message is waiting. */
void await_message(struct rank *rank, int from, struct message message);

/* Waits for the message, and takes it with a matched probe into a buffer of @room bytes. */
struct transfer *claim_message(struct rank *rank, int from, struct message message, uint32_t room);

void check_pending(struct rank *rank, struct transfer *transfer);
void check_nothing_waits(struct rank *rank);

/* Rank 0 sends a small and a large message to rank 1, which answers in kind. */
void exchange(struct rank *rank, uint32_t id);

#endif
