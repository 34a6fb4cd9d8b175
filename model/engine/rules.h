/* What a client must not do.  Refusals that a correct client can meet, such as a lack of contexts
 * or of TIDs, are not rules. */
#ifndef MODEL_RULES_H
#define MODEL_RULES_H

#include <sys/types.h>

/* clang-format off */
#define RULES(X) \
    X(BAD_ADDRESS, "bad-address", EFAULT, "arguments lie in accessible memory") \
    X(NO_CONTEXT, "no-context", EINVAL, "only GET_VERS comes before ASSIGN_CTXT") \
    X(UNKNOWN_IOCTL, "unknown-ioctl", EINVAL, "the request is one of the driver's") \
    X(WRITE_CALL, "write-call", 0, "commands go by ioctl, not by write") \
    X(ASSIGN_VERSION, "assign-version", ENODEV, "the major version is 6") \
    X(ASSIGN_TWICE, "assign-twice", EINVAL, "a descriptor holds one context") \
    X(ASSIGN_SHARERS, "assign-sharers", EINVAL, "at most 8 processes share a context") \
    X(ASSIGN_MISMATCH, "assign-mismatch", EINVAL, "sharers pass the same version") \
    X(WRONG_CHIP, "wrong-chip", EINVAL, "the memory of a later adapter is left alone") \
    X(PKEY_MANAGEMENT, "pkey-management", EINVAL, "management keys are not for users") \
    X(PKEY_UNKNOWN, "pkey-unknown", ENOENT, "the key is in the port's table") \
    X(PKEY_LIMITED, "pkey-limited", EINVAL, "under SELinux the key is a full member's") \
    X(POLL_TYPE, "poll-type", 0, "the poll type is 0 or 1") \
    X(ACK_INVALIDATION, "ack-invalidation", 0, "event 5 is cleared by TID_INVAL_READ alone") \
    X(MAP_TOKEN, "map-token", EINVAL, "the offset is a token of this descriptor") \
    X(MAP_PRIVATE, "map-private", EINVAL, "mappings are MAP_SHARED") \
    X(MAP_LENGTH, "map-length", EINVAL, "the length is exact") \
    X(MAP_READ_ONLY, "map-read-only", EPERM, "credits, eager buffers, status and tail are read-only") \
    X(MAP_FIRST_WRITE, "map-first-write", 0, "a page of the sharers' buffers is read before it is written") \
    X(PIO_SOP_MISSING, "pio-sop-missing", 0, "a first block goes through the SOP alias") \
    X(PIO_SOP_IN_BODY, "pio-sop-in-body", 0, "later blocks go through the plain alias") \
    X(PIO_NO_CREDIT, "pio-no-credit", 0, "a block is written only with a credit") \
    X(PIO_OUTSIDE_RING, "pio-outside-ring", 0, "stores stay inside the ring") \
    X(PIO_TOO_SHORT, "pio-too-short", 0, "a packet holds a whole header") \
    X(PIO_LENGTHS, "pio-lengths", 0, "the PBC's length is the LRH's plus 1") \
    X(PIO_BYPASS, "pio-bypass", 0, "no bypass packets") \
    X(PIO_TEST_BITS, "pio-test-bits", 0, "no PBC test bits") \
    X(PIO_PACING, "pio-pacing", 0, "pacing needs STATIC_RATE_CTRL") \
    X(PIO_NOT_KDETH, "pio-not-kdeth", 0, "the BTH names the KDETH queue pair") \
    X(PIO_PKEY_UNSET, "pio-pkey-unset", 0, "SET_PKEY comes before the first packet") \
    X(PIO_PKEY, "pio-pkey", 0, "the P_Key is the one that was set") \
    X(PIO_JOB_KEY, "pio-job-key", 0, "the job key is the context's") \
    X(SEND_OPCODE, "send-opcode", EINVAL, "the opcode is 0xc0 or above") \
    X(SEND_NEXT_HEADER, "send-next-header", EINVAL, "a BTH follows the LRH") \
    X(SEND_VL, "send-vl", EINVAL, "the VL is the data lane that the SC maps to") \
    X(SEND_SLID, "send-slid", 0, "the SLID is one of the port's") \
    X(SEND_TOO_LONG, "send-too-long", 0, "the payload fits the MTU") \
    X(SEND_HCRC, "send-hcrc", 0, "the PBC lets the chip insert the HCRC") \
    X(HEADER_HEAD, "header-head", 0, "the header head is the offset of an entry") \
    X(EAGER_HEAD, "eager-head", 0, "the eager head is the index of a buffer") \
    X(SDMA_DISABLED, "sdma-disabled", EINVAL, "SDMA needs its runtime flag") \
    X(SDMA_HEAD, "sdma-head", EINVAL, "the first vector has 72 bytes, of a known version and kind") \
    X(SDMA_EXTENSION, "sdma-extension", EINVAL, "bit 15 of the control word is for GPU memory") \
    X(SDMA_VECTORS, "sdma-vectors", EINVAL, "there are up to 8 payload vectors, none empty") \
    X(SDMA_VECTOR_END, "sdma-vector-end", EFAULT, "before 2023 a packet lies within one vector") \
    X(SDMA_SLOT, "sdma-slot", EINVAL, "the slot is in the ring") \
    X(SDMA_SLOT_BUSY, "sdma-slot-busy", EBADSLT, "the slot is not in use") \
    X(SDMA_RING_FULL, "sdma-ring-full", ENOSPC, "one slot stays unused") \
    X(SDMA_FRAGSIZE, "sdma-fragsize", EINVAL, "fragsize is a multiple of 64, and not 0") \
    X(SDMA_FIRST_PAYLOAD, "sdma-first-payload", EINVAL, "the first payload is within fragsize") \
    X(SDMA_PKEY, "sdma-pkey", EINVAL, "the P_Key is in the port's table") \
    X(SDMA_NO_PACKETS, "sdma-no-packets", EINVAL, "npkts is not 0") \
    X(SDMA_DATA_SHORT, "sdma-data-short", EFAULT, "there is data for every packet") \
    X(SDMA_ODD_LENGTH, "sdma-odd-length", EINVAL, "before 6.2 a payload is whole dwords") \
    X(SDMA_TID_TEMPLATE, "sdma-tid-template", EINVAL, "the template names the first tidinfo") \
    X(SDMA_TID_OVERRUN, "sdma-tid-overrun", EINVAL, "the first packet ends within its TID") \
    X(SDMA_TID_LIST, "sdma-tid-list", EINVAL, "1 to 1024 tidinfo words cover the data") \
    X(SDMA_TID_OFFSET, "sdma-tid-offset", 0, "every packet starts on its offset unit") \
    X(SDMA_BUFFER_CHANGED, "sdma-buffer-changed", 0, "the payload is left alone until completion") \
    X(PIN_FOREIGN, "pin-foreign", EPERM, "only the process that assigned the context pins") \
    X(PIN_DEVICE, "pin-device", EFAULT, "the device's own mappings are not pinned") \
    X(TID_RANGE, "tid-range", EINVAL, "a registration is page-aligned and not empty") \
    X(TID_TOO_MANY, "tid-too-many", EINVAL, "it has no more pages than the context has entries") \
    X(TID_FREE_WORD, "tid-free-word", EINVAL, "TID_FREE takes words as TID_UPDATE gave them") \
    X(TID_FREE_UNMAPPED, "tid-free-unmapped", EBADF, "a process frees its own entries, once") \
    X(TID_INVAL_UNMAP, "tid-inval-unmap", EINVAL, "with TID_UNMAP there is no TID_INVAL_READ")
/* clang-format on */

#define AS_RULE(id, name, error, text) RULE_##id,
enum rule { RULES(AS_RULE) RULE_COUNT, RULES_KEPT = RULE_COUNT };

/* Counts and reports a breach by @pid, with the values involved, and returns the negative errno
 * with which the driver refuses it. */
__attribute__((format(printf, 3, 4))) int rule_broken(enum rule rule, pid_t pid, const char *format,
                                                      ...);
void rules_print(void);

#endif
