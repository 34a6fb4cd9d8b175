/* The libfabric provider: what all of its files share.  docs/architecture.md lists the files.
 *
 * Locks are taken in this order: domain.lock or a waitable's `lock`; an endpoint's; and then one of
 * the mutexes of a waitable, an address table or the regions. */
#pragma once

#include "base/compiler.h" /* first, for its container_of */
#include "base/status.h"

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define PROVIDER_NAME "anypsm"

enum {
    IOV_LIMIT = 8,
    INJECT_BYTES = 8 * KIB, /* also the most that a one-sided operation applies on arrival */
    QUEUE_SIZE = 1024,      /* unless the user asks for more */
    CQ_DATA_BYTES = 4,
};

#define MOST_MESSAGE_BYTES (UINT64_C(1) << 47)

#define LEVEL_FLAGS \
    (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define TRANSMIT_OP_FLAGS (FI_COMPLETION | FI_INJECT | LEVEL_FLAGS)
#define RECEIVE_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* A completion's prov_errno is an enum status, or one of these. */
enum fabric_error {
    ERROR_CANCELLED = 200,
    ERROR_NO_MESSAGE,
    ERROR_BAD_KEY,
    ERROR_BAD_RANGE,
    ERROR_BAD_ACCESS,
    ERROR_BAD_REQUEST,
};

/* errors.c: libfabric's positive number for such an error, and its words as fi_cq_strerror() gives
 * them. */
int fabric_errno(int error);
const char *fabric_strerror(int error, char *text, size_t size);
