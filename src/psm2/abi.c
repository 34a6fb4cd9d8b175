/* What the ABI and the core must agree on, so that neither requests nor codes need converting. */
#include "psm2/handles.h"

#define SAME_CODE(theirs, ours) static_assert((int)(theirs) == (int)(ours), #theirs)

SAME_CODE(PSM2_OK, STATUS_OK);
SAME_CODE(PSM2_OK_NO_PROGRESS, STATUS_TRY_AGAIN);
SAME_CODE(PSM2_PARAM_ERR, STATUS_INVALID);
SAME_CODE(PSM2_NO_MEMORY, STATUS_NO_MEMORY);
SAME_CODE(PSM2_INTERNAL_ERR, STATUS_INTERNAL);
SAME_CODE(PSM2_SHMEM_SEGMENT_ERR, STATUS_NO_SHARED_MEMORY);
SAME_CODE(PSM2_TIMEOUT, STATUS_TIMED_OUT);
SAME_CODE(PSM2_EP_WAS_CLOSED, STATUS_CLOSED);
SAME_CODE(PSM2_EP_NO_DEVICE, STATUS_NO_DEVICE);
SAME_CODE(PSM2_EP_UNIT_NOT_FOUND, STATUS_NO_SUCH_UNIT);
SAME_CODE(PSM2_EP_DEVICE_FAILURE, STATUS_DEVICE_FAILED);
SAME_CODE(PSM2_EP_CLOSE_TIMEOUT, STATUS_UNDELIVERED);
SAME_CODE(PSM2_EP_NO_PORTS_AVAIL, STATUS_NO_FREE_PORT);
SAME_CODE(PSM2_EP_NO_NETWORK, STATUS_NO_NETWORK);
SAME_CODE(PSM2_EP_NO_RESOURCES, STATUS_NO_RESOURCES);
SAME_CODE(PSM2_EPID_UNKNOWN, STATUS_UNKNOWN_PEER);
SAME_CODE(PSM2_EPID_UNREACHABLE, STATUS_UNREACHABLE);
SAME_CODE(PSM2_EPID_INVALID_NODE, STATUS_OTHER_NETWORK);
SAME_CODE(PSM2_EPID_INVALID_UUID_KEY, STATUS_OTHER_KEY);
SAME_CODE(PSM2_EPID_INVALID_VERSION, STATUS_OTHER_VERSION);
SAME_CODE(PSM2_EPID_INVALID_CONNECT, STATUS_REFUSED);
SAME_CODE(PSM2_EPID_ALREADY_CONNECTED, STATUS_ADDRESS_IN_USE);
SAME_CODE(PSM2_EPID_NETWORK_ERROR, STATUS_NETWORK_ERROR);
SAME_CODE(PSM2_MQ_TRUNCATION, STATUS_TRUNCATED);
SAME_CODE(PSM2_AM_INVALID_REPLY, STATUS_NO_REPLY_ALLOWED);

#define SAME_MEMBER(theirs, ours)                                       \
    static_assert(offsetof(struct psm2_mq_req_user, theirs) ==          \
                          offsetof(struct request, msg.ours) &&         \
                      sizeof(((struct psm2_mq_req_user *)0)->theirs) == \
                          sizeof(((struct request *)0)->msg.ours),      \
                  #theirs)

/* NOLINTBEGIN(bugprone-sizeof-expression): some of the members are pointers */
SAME_MEMBER(peer, peer);
SAME_MEMBER(tag, tag);
SAME_MEMBER(tag.tag2, tag.high);
SAME_MEMBER(tagsel, selector);
SAME_MEMBER(buf, buffer);
SAME_MEMBER(buf_len, capacity);
SAME_MEMBER(error_code, status);
SAME_MEMBER(recv_msglen, wanted);
SAME_MEMBER(send_msglen, length);
SAME_MEMBER(context, context);
SAME_MEMBER(user_reserved, scratch);
/* NOLINTEND(bugprone-sizeof-expression) */

static_assert(offsetof(struct psm2_ep, core) == 0, "a handle is the core's endpoint");
static_assert(sizeof(psm2_amarg_t) == AM_ARG_BYTES, "arguments are passed in place");
static_assert(PSM2_ERRSTRING_MAXLEN == FAILURE_TEXT_MAX, "a failure's text goes to the handler");
