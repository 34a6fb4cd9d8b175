/* How a call or a request has ended, in every layer below the front ends.
 *
 * The numbers are fixed: a refused handshake carries one to a peer of any version, and PSM2's
 * clients read one straight from a request. */
#pragma once

#define STATUSES(X)                                                                           \
    X(OK, 0, "Success")                                                                       \
    X(TRY_AGAIN, 1, "Nothing to do")                                                          \
    X(INVALID, 3, "Invalid argument or setting")                                              \
    X(NO_MEMORY, 4, "Out of memory")                                                          \
    X(INTERNAL, 8, "Internal error")                                                          \
    X(NO_SHARED_MEMORY, 9, "Cannot set up shared memory")                                     \
    X(TIMED_OUT, 11, "Timed out")                                                             \
    X(CLOSED, 20, "The endpoint is closed")                                                   \
    X(NO_DEVICE, 21, "No adapter was found")                                                  \
    X(NO_SUCH_UNIT, 22, "No such unit or port")                                               \
    X(DEVICE_FAILED, 23, "The network device failed")                                         \
    X(UNDELIVERED, 24, "Messages were still undelivered when closing timed out")              \
    X(NO_FREE_PORT, 25, "No port or context is free")                                         \
    X(NO_NETWORK, 26, "No usable network")                                                    \
    X(NO_RESOURCES, 28, "Out of file descriptors, handler slots or another resource")         \
    X(UNKNOWN_PEER, 40, "The peer is not known")                                              \
    X(UNREACHABLE, 41, "The peer cannot be reached, or is gone")                              \
    X(OTHER_NETWORK, 43, "The peer uses another kind of network")                             \
    X(OTHER_KEY, 45,                                                                          \
      "The peer has another job key or key file: start both jobs with the same UUID in "      \
      "PSM2_JOB_KEY, and with the same secret in PSM2_KEY_FILE or both without")              \
    X(OTHER_VERSION, 46, "The peer speaks another version of the protocol")                   \
    X(REFUSED, 47,                                                                            \
      "The peer refused the connection: is it another user's, or does PSM2_CHECKSUM differ?") \
    X(ADDRESS_IN_USE, 48, "The address is already in use")                                    \
    X(NETWORK_ERROR, 49, "Network error")                                                     \
    X(TRUNCATED, 61, "The message was truncated")                                             \
    X(NO_REPLY_ALLOWED, 70, "No reply is allowed here")

enum status {
#define X(name, number, text) STATUS_##name = (number),
    STATUSES(X)
#undef X
};

/* A sentence for people; "Unknown error" for a number that is no status. */
const char *status_text(enum status status);

/* The status that a peer's refusal stands for: STATUS_REFUSED, unless @number is a known one. */
enum status status_from_peer(unsigned number);
