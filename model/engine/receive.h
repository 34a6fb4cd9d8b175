/* The receive side of a context: header queue, eager buffers and expected packets. */
#ifndef MODEL_RECEIVE_H
#define MODEL_RECEIVE_H

#include "context.h"

/* What a fault has done to a packet on its way. */
struct harm {
    uint64_t rhf_errors; /* its payload and software words are damaged too */
    unsigned error_code; /* it arrives as an error packet */
    bool headers_full, eager_full, bad_tid;
};

#define RHF_KDETH_LENGTH (UINT64_C(1) << 53)
#define RHF_LINK_UNCORRECTABLE (UINT64_C(1) << 54)
#define RHF_LINK (UINT64_C(1) << 55)
#define RHF_TID (UINT64_C(1) << 59)
#define RHF_LENGTH (UINT64_C(1) << 60)
#define RHF_ECC (UINT64_C(1) << 61)
#define RHF_ICRC (UINT64_C(1) << 63)

enum error_code { RTE_OPCODE = 1, RTE_KDETH_SHORT, RTE_HCRC, RTE_VERSION, RTE_CONTEXT, RTE_TID };

void receiver_init(struct context *context);
/* Starts again from an empty queue.  The tail's copy in memory stays as it is. */
void receiver_stop(struct context *context);
void receiver_restart(struct context *context);
void receiver_copy_tail(struct context *context, unsigned dwords);
void receive_packet(struct context *context, const struct packet *packet, const struct harm *harm);

/* Whether the payload of @packet is bound for an eager buffer. */
bool packet_needs_eager(const struct packet *packet);

#endif
