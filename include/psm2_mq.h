/* SPDX-License-Identifier: BSD-3-Clause */

/* Matched queues: tagged messages of 0 to 2^32 - 1 bytes, at any alignment.
 *
 * A receive names a source, a tag and a selector. It matches a message from that source when
 * ((message's tag ^ tag) & selector) == 0. A message goes to the earliest posted receive that
 * matches it, or else waits; a receive takes the earliest waiting message. Messages from one peer
 * are matched in the order in which they were sent, whatever their sizes.
 *
 * Calls whose names end in 2 take 96-bit tags. The others take 64 bits, which are words 0 (the low
 * half) and 1: they send 0 in word 2, and do not select on it. The two kinds can be mixed.
 *
 * A finished request joins the completed queue, and stays there until a test, wait or dequeue call
 * takes it. Its own outcome is the error_code of its status: PSM2_OK; PSM2_MQ_TRUNCATION;
 * PSM2_EPID_UNREACHABLE if the peer that it depended on died, closed or was disconnected; or, from
 * an adapter or a GPU, PSM2_EP_DEVICE_FAILURE or PSM2_NO_MEMORY.
 *
 * A buffer may be NULL if its length is 0. With PSM2_CUDA=1 it may be in GPU memory. Unknown flags
 * are ignored.
 */
#ifndef PSM2_MQ_H
#define PSM2_MQ_H

#include <psm2.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

/** The words in a psm2_mq_tag_t. The last one is padding. */
#define PSM2_MQ_TAG_ELEMENTS 4

/** A 96-bit tag or selector. */
typedef union psm2_mq_tag {
    uint32_t tag[PSM2_MQ_TAG_ELEMENTS]; /**< The words by number; tag[3] is ignored. */
    struct {
        uint32_t tag0; /**< The low half of a 64-bit tag. */
        uint32_t tag1; /**< The high half of a 64-bit tag. */
        uint32_t tag2; /**< Beyond the reach of the 64-bit calls. */
    };
} psm2_mq_tag_t;

/** The outcome of a request or a probe, with a 64-bit tag. */
typedef struct psm2_mq_status {
    uint64_t msg_tag;        /**< The tag as it was sent. */
    uint32_t msg_length;     /**< The length as it was sent. */
    uint32_t nbytes;         /**< The bytes stored; for a send or a probe, msg_length. */
    psm2_error_t error_code; /**< How the request ended. */
    void *context;           /**< What the caller passed when starting it. */
} psm2_mq_status_t;

/** The outcome of a request or a probe, with the peer and a 96-bit tag. */
typedef struct psm2_mq_status2 {
    psm2_epaddr_t msg_peer;                             /**< The source or the destination. */
    psm2_mq_tag_t msg_tag __attribute__((aligned(16))); /**< The tag as it was sent. */

    uint32_t msg_length;     /**< The length as it was sent. */
    uint32_t nbytes;         /**< The bytes stored; for a send or a probe, msg_length. */
    psm2_error_t error_code; /**< How the request ended. */
    void *context;           /**< What the caller passed when starting it. */
} psm2_mq_status2_t;

/** A send or a receive that has been started. */
typedef struct psm2_mq_req *psm2_mq_req_t;

/** The public start of every request: a psm2_mq_req_t may be cast to point to one. */
struct psm2_mq_req_user {
    psm2_epaddr_t peer;                             /**< The source or the destination. */
    psm2_mq_tag_t tag __attribute__((aligned(16))); /**< Once matched, the tag as it was sent. */

    psm2_mq_tag_t tagsel;      /**< A receive's selector. */
    uint8_t *buf;              /**< The caller's buffer. */
    uint32_t buf_len;          /**< Its length. */
    uint32_t error_code;       /**< How the request ended. */
    uint32_t recv_msglen;      /**< The bytes stored. */
    uint32_t send_msglen;      /**< The length as it was sent. */
    void *context;             /**< The caller's pointer, which the caller may replace. */
    uint64_t user_reserved[4]; /**< For the caller's own use while it holds the request. */
};

/** The handle of no request. */
#define PSM2_MQ_REQINVALID ((psm2_mq_req_t)NULL)

/** The source that matches every peer. */
#define PSM2_MQ_ANY_ADDR ((psm2_epaddr_t)NULL)

/** Makes a send finish only after a receive has matched it. */
#define PSM2_MQ_FLAG_SENDSYNC 0x01

/* ---- The queue ---- */

#define PSM2_MQ_ORDERMASK_NONE 0ULL                 /**< For psm2_mq_init(), which ignores it. */
#define PSM2_MQ_ORDERMASK_ALL 0xffffffffffffffffULL /**< For psm2_mq_init(), which ignores it. */

/** Get the matched queue of an endpoint.
 *
 * An endpoint has one queue, so every call gives the same handle. Only the first call's options
 * are applied.
 *
 * @param ignored Any value: messages are always matched in order.
 * @param opts Options, as for psm2_mq_setopt(); NULL if there are none.
 * @param numopts The number of options.
 * @param mq Receives the queue.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_mq_init(psm2_ep_t ep, uint64_t ignored, const struct psm2_optkey *opts,
                          int numopts, psm2_mq_t *mq);

/** End one client's use of a queue.
 *
 * Nothing is released, since others may share the queue: it lasts until psm2_ep_close().
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_mq_finalize(psm2_mq_t mq);

/** Get an option of a queue.
 *
 * @param option PSM2_MQ_RNDV_HFI_SZ, PSM2_MQ_RNDV_SHM_SZ or PSM2_MQ_MAX_SYSBUF_MBYTES.
 * @param value Receives a uint32_t.
 *
 * Returns: PSM2_OK, or PSM2_PARAM_ERR for an unknown option.
 */
psm2_error_t psm2_mq_getopt(psm2_mq_t mq, int option, void *value);

/** Set an option of a queue.
 *
 * It may be called at any time, and applies to later sends.
 *
 * @param option PSM2_MQ_RNDV_HFI_SZ, PSM2_MQ_RNDV_SHM_SZ or PSM2_MQ_MAX_SYSBUF_MBYTES.
 * @param value Points to a uint32_t.
 *
 * Returns: PSM2_OK, or PSM2_PARAM_ERR for an unknown option.
 */
psm2_error_t psm2_mq_setopt(psm2_mq_t mq, int option, const void *value);

/* ---- Sending ---- */

/** Send a message with a 64-bit tag, and wait until its buffer is free.
 *
 * This is psm2_mq_send2() with 0 in word 2 of the tag.
 *
 * Returns: PSM2_OK, PSM2_NO_MEMORY, or PSM2_EPID_UNREACHABLE if the peer is gone.
 */
psm2_error_t psm2_mq_send(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                          const void *buf, uint32_t len);

/** Send a message, and wait until its buffer is free.
 *
 * A message above the rendezvous size waits for a matching receive, unless it goes to the endpoint
 * itself; a synchronous one always does. A smaller one waits only while its receiver holds
 * PSM2_UNEXPECTED_MB of messages that it has not asked for. Meanwhile the call makes progress on
 * everything else, and lets other threads in. It adds nothing to the completed queue.
 *
 * @param flags 0 or PSM2_MQ_FLAG_SENDSYNC.
 * @param stag The message's tag.
 *
 * Returns: PSM2_OK, PSM2_NO_MEMORY, or PSM2_EPID_UNREACHABLE if the peer is gone.
 */
psm2_error_t psm2_mq_send2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, psm2_mq_tag_t *stag,
                           const void *buf, uint32_t len);

/** Start to send a message with a 64-bit tag.
 *
 * This is psm2_mq_isend2() with 0 in word 2 of the tag.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_mq_isend(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                           const void *buf, uint32_t len, void *context, psm2_mq_req_t *req);

/** Start to send a message.
 *
 * The buffer must not change until the request is complete, which is when psm2_mq_send2() would
 * have returned. The request passes through the completed queue even if it finishes at once.
 *
 * @param flags 0 or PSM2_MQ_FLAG_SENDSYNC.
 * @param stag The message's tag, which is copied.
 * @param context Any pointer, for the status.
 * @param req Receives the request.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_mq_isend2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, psm2_mq_tag_t *stag,
                            const void *buf, uint32_t len, void *context, psm2_mq_req_t *req);

/* ---- Receiving ---- */

/** Post a receive for a 64-bit tag, from any peer.
 *
 * This is psm2_mq_irecv2() with PSM2_MQ_ANY_ADDR, and 0 in word 2 of the selector.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_mq_irecv(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel, uint32_t flags, void *buf,
                           uint32_t len, void *context, psm2_mq_req_t *req);

/** Post a receive.
 *
 * The buffer is the library's until the request is complete. A longer message fills the buffer and
 * loses the rest: the receive then ends with PSM2_MQ_TRUNCATION, and the send with success.
 *
 * @param src The peer, or PSM2_MQ_ANY_ADDR.
 * @param rtag The tag wanted, which is copied.
 * @param rtagsel The bits of the tag that must agree, which are copied.
 * @param flags 0.
 * @param context Any pointer, for the status.
 * @param req Receives the request.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_mq_irecv2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                            psm2_mq_tag_t *rtagsel, uint32_t flags, void *buf, uint32_t len,
                            void *context, psm2_mq_req_t *req);

/** Withdraw a receive that has not been matched.
 *
 * A cancelled receive is complete at once, with error_code PSM2_OK and nbytes 0. Whatever the
 * result, the request must still be tested or waited for. A send cannot be cancelled.
 *
 * Returns: PSM2_OK, PSM2_MQ_NO_COMPLETIONS if it is too late, or PSM2_PARAM_ERR for a send.
 */
psm2_error_t psm2_mq_cancel(psm2_mq_req_t *req);

/** The operations of psm2_mq_fp_msg(). */
enum psm2_mq_fp_op {
    PSM2_MQ_ISEND_FP = 1, /**< As psm2_mq_isend2(). */
    PSM2_MQ_IRECV_FP = 2  /**< As psm2_mq_irecv2(). */
};

/** Start a send or a receive from inside an active message handler.
 *
 * It neither blocks nor polls. The request completes like any other.
 *
 * @param addr The destination; for a receive, the source or PSM2_MQ_ANY_ADDR.
 * @param tagsel A receive's selector. It may be NULL for a send.
 * @param context Any pointer, for the status.
 * @param fp_type Which operation.
 * @param req Receives the request.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_mq_fp_msg(psm2_ep_t ep, psm2_mq_t mq, psm2_epaddr_t addr, psm2_mq_tag_t *tag,
                            psm2_mq_tag_t *tagsel, uint32_t flags, void *buf, uint32_t len,
                            void *context, enum psm2_mq_fp_op fp_type, psm2_mq_req_t *req);

/* ---- Probing ---- */

/** Look for a waiting message with a 64-bit tag, from any peer.
 *
 * It acts as psm2_mq_iprobe2() does.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_iprobe(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel,
                            psm2_mq_status_t *status);

/** Look for the waiting message that a receive would match.
 *
 * The message stays where it is. If there is none, the call makes progress and looks again.
 *
 * @param src The peer, or PSM2_MQ_ANY_ADDR.
 * @param status On success, receives the message's peer, tag and whole length. It may be NULL.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_iprobe2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                             psm2_mq_tag_t *rtagsel, psm2_mq_status2_t *status);

/** Claim a waiting message with a 64-bit tag, from any peer.
 *
 * It acts as psm2_mq_improbe2() does.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_improbe(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel, psm2_mq_req_t *req,
                             psm2_mq_status_t *status);

/** Claim the waiting message that a receive would match.
 *
 * This is psm2_mq_iprobe2(), except that no later probe or receive sees the message.
 *
 * @param src The peer, or PSM2_MQ_ANY_ADDR.
 * @param reqo On success, receives a handle whose only use is psm2_mq_imrecv().
 * @param status On success, receives the message's peer, tag and whole length. It may be NULL.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_improbe2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                              psm2_mq_tag_t *rtagsel, psm2_mq_req_t *reqo,
                              psm2_mq_status2_t *status);

/** Receive a message that a matched probe has claimed.
 *
 * An empty buffer discards the message, as a truncation.
 *
 * @param flags 0.
 * @param context Any pointer, for the status.
 * @param reqo In: the handle from psm2_mq_improbe() or psm2_mq_improbe2(). Out: the request.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_mq_imrecv(psm2_mq_t mq, uint32_t flags, void *buf, uint32_t len, void *context,
                            psm2_mq_req_t *reqo);

/* ---- Completion ---- */

/** Look at the oldest completed request, with a 64-bit status.
 *
 * It acts as psm2_mq_ipeek2() does.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_ipeek(psm2_mq_t mq, psm2_mq_req_t *req, psm2_mq_status_t *status);

/** Look at the oldest completed request.
 *
 * The request stays on the completed queue until it is tested or waited for. If the queue is empty
 * the call makes progress, so a loop around it needs no psm2_poll().
 *
 * @param req On success, receives the request.
 * @param status On success, receives its status. It may be NULL.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_ipeek2(psm2_mq_t mq, psm2_mq_req_t *req, psm2_mq_status2_t *status);

/** Take the oldest completed request off the queue.
 *
 * If the queue is empty the call makes progress. Read the request as a struct psm2_mq_req_user,
 * and then give it to psm2_mq_req_free().
 *
 * @param req On success, receives the request.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if there is none.
 */
psm2_error_t psm2_mq_ipeek_dequeue(psm2_mq_t mq, psm2_mq_req_t *req);

/** Free a request that psm2_mq_ipeek_dequeue() gave.
 *
 * @param req The request. NULL does nothing.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_mq_req_free(psm2_mq_t mq, psm2_mq_req_t req);

/** Turns a completed request into entry entry_index of the caller's array. It returns 1 if it
 * filled the entry, more than 1 if it did and the batch should end there, 0 if it left the entry
 * for the next request, and a negative number if it failed.
 */
typedef int (*psmi_mq_status_copy_user_t)(struct psm2_mq_req_user *req, void *status_array,
                                          int entry_index);

/** Take a batch of completed requests, oldest first, through a callback.
 *
 * Each request is freed when its callback returns. The callback may call the library. When the
 * queue is empty the call makes progress, and returns if that completes nothing.
 *
 * @param status_array Passed to the callback.
 * @param status_copy The callback.
 * @param count In: the entries wanted. Out: the entries filled, or the callback's negative result.
 *
 * Returns: PSM2_OK if all the entries were filled, PSM2_MQ_NO_COMPLETIONS if fewer were, or
 * PSM2_INTERNAL_ERR if the callback failed.
 */
psm2_error_t psm2_mq_ipeek_dequeue_multi(psm2_mq_t mq, void *status_array,
                                         psmi_mq_status_copy_user_t status_copy, int *count);

/** Free a request if it is complete, with a 64-bit status.
 *
 * It acts as psm2_mq_test2() does.
 *
 * Returns: PSM2_OK, or PSM2_MQ_NO_COMPLETIONS if it is not complete.
 */
psm2_error_t psm2_mq_test(psm2_mq_req_t *request, psm2_mq_status_t *status);

/** Free a request if it is complete.
 *
 * It makes no progress: call psm2_poll() or psm2_mq_ipeek2() between tests.
 *
 * @param request The request, which success sets to PSM2_MQ_REQINVALID. That value succeeds.
 * @param status On success, receives its status. It may be NULL.
 *
 * Returns: PSM2_OK, even if the request failed, or PSM2_MQ_NO_COMPLETIONS if it is not complete.
 */
psm2_error_t psm2_mq_test2(psm2_mq_req_t *request, psm2_mq_status2_t *status);

/** Wait for a request and free it, with a 64-bit status.
 *
 * It acts as psm2_mq_wait2() does.
 *
 * Returns: PSM2_OK, even if the request failed.
 */
psm2_error_t psm2_mq_wait(psm2_mq_req_t *request, psm2_mq_status_t *status);

/** Wait for a request and free it.
 *
 * Meanwhile the call makes progress on everything else, and lets other threads in. A long wait
 * sleeps.
 *
 * @param request The request, which is set to PSM2_MQ_REQINVALID. That value returns at once.
 * @param status Receives its status. It may be NULL.
 *
 * Returns: PSM2_OK, even if the request failed.
 */
psm2_error_t psm2_mq_wait2(psm2_mq_req_t *request, psm2_mq_status2_t *status);

/* ---- Statistics ---- */

/** The counters in use in struct psm2_mq_stats. */
#define PSM2_MQ_NUM_STATS 13

/** What a queue has sent and received since its endpoint was opened. */
struct psm2_mq_stats {
    uint64_t rx_user_bytes;   /**< Bytes of the messages in rx_user_num. */
    uint64_t rx_user_num;     /**< Messages that found a posted receive. */
    uint64_t rx_sys_bytes;    /**< Bytes of the messages in rx_sys_num. */
    uint64_t rx_sys_num;      /**< Messages that had to wait for a receive. */
    uint64_t tx_num;          /**< Messages sent. */
    uint64_t tx_eager_num;    /**< Those whose data left without waiting for a match. */
    uint64_t tx_eager_bytes;  /**< Their bytes. */
    uint64_t tx_rndv_num;     /**< Those that went by rendezvous. */
    uint64_t tx_rndv_bytes;   /**< Their bytes. */
    uint64_t tx_shm_num;      /**< Messages sent through shared memory. */
    uint64_t rx_shm_num;      /**< Messages received through shared memory. */
    uint64_t rx_sysbuf_num;   /**< Buffers allocated for waiting messages. */
    uint64_t rx_sysbuf_bytes; /**< Their bytes. */
    uint64_t _reserved[16];   /**< In anypsm, [0] counts losses reported and [1] packets resent. */
};
typedef struct psm2_mq_stats psm2_mq_stats_t;

/** Read the counters of a queue.
 *
 * Returns: Nothing.
 */
void psm2_mq_get_stats(psm2_mq_t mq, psm2_mq_stats_t *stats);

#ifdef __cplusplus
}
#endif

#endif
