/* SPDX-License-Identifier: BSD-3-Clause */

/* The core of the PSM2 API: start-up, errors, endpoints, connections, options and queries.
 *
 * A process opens an endpoint, hands its 8-byte epid to its peers by some other means, and connects
 * to theirs. It then sends tagged messages (psm2_mq.h) or active messages (psm2_am.h).
 *
 * Every call is thread-safe. Besides the results listed for it, a call that is given a NULL or
 * out-of-range argument reports PSM2_PARAM_ERR through the error handler. Times are in nanoseconds.
 */
#ifndef PSM2_H
#define PSM2_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Handles ---- */

/** An endpoint of this process. */
typedef struct psm2_ep *psm2_ep_t;

/** The matched queue of an endpoint. */
typedef struct psm2_mq *psm2_mq_t;

/** Names an endpoint to other processes, on this host or another. */
typedef uint64_t psm2_epid_t;

/** A peer, as one local endpoint knows it. There is one address for each endpoint and peer. */
typedef struct psm2_epaddr *psm2_epaddr_t;

/** A job key. Only endpoints that were opened with the same key can connect. */
typedef uint8_t psm2_uuid_t[16];

/* ---- Errors ---- */

/** The result of a call or of a request. */
enum psm2_error {
    PSM2_OK = 0,                   /**< Success. */
    PSM2_OK_NO_PROGRESS = 1,       /**< A poll found nothing to do. */
    PSM2_PARAM_ERR = 3,            /**< An argument or a setting is not valid. */
    PSM2_NO_MEMORY = 4,            /**< Memory ran out, or the caller's buffer is too small. */
    PSM2_INIT_NOT_INIT = 5,        /**< The call needs psm2_init() first. */
    PSM2_INIT_BAD_API_VERSION = 6, /**< The library lacks the API version that was asked for. */
    PSM2_NO_AFFINITY = 7,          /**< The CPU affinity could not be set. */
    PSM2_INTERNAL_ERR = 8,         /**< A failure that no other code describes. */
    PSM2_SHMEM_SEGMENT_ERR = 9,    /**< Shared memory could not be set up. */
    PSM2_OPT_READONLY = 10,        /**< The option cannot be set. */
    PSM2_TIMEOUT = 11,             /**< The time allowed has passed. */
    PSM2_TOO_MANY_ENDPOINTS = 12,  /**< No further endpoint can be opened. */
    PSM2_IS_FINALIZED = 13,        /**< The library has been shut down. */

    PSM2_EP_WAS_CLOSED = 20,       /**< The endpoint is not open. */
    PSM2_EP_NO_DEVICE = 21,        /**< There is no adapter. */
    PSM2_EP_UNIT_NOT_FOUND = 22,   /**< There is no such unit or port. */
    PSM2_EP_DEVICE_FAILURE = 23,   /**< The device could not be set up, or has failed. */
    PSM2_EP_CLOSE_TIMEOUT = 24,    /**< A graceful close ran out of time. */
    PSM2_EP_NO_PORTS_AVAIL = 25,   /**< Every context or port is taken. */
    PSM2_EP_NO_NETWORK = 26,       /**< The link is down. */
    PSM2_EP_INVALID_UUID_KEY = 27, /**< The job key cannot be used. */
    PSM2_EP_NO_RESOURCES = 28,     /**< A table or another resource is exhausted. */

    PSM2_EPID_UNKNOWN = 40,           /**< Nothing is known of this peer. */
    PSM2_EPID_UNREACHABLE = 41,       /**< No enabled device reaches the peer, or it is gone. */
    PSM2_EPID_INVALID_NODE = 43,      /**< The peer's host is of an incompatible kind. */
    PSM2_EPID_INVALID_MTU = 44,       /**< The peer's MTU cannot be used. */
    PSM2_EPID_INVALID_UUID_KEY = 45,  /**< The peer has another job key or key file. */
    PSM2_EPID_INVALID_VERSION = 46,   /**< The peer speaks another version of the protocol. */
    PSM2_EPID_INVALID_CONNECT = 47,   /**< The peer's handshake made no sense. */
    PSM2_EPID_ALREADY_CONNECTED = 48, /**< The peer was connected before. */
    PSM2_EPID_NETWORK_ERROR = 49,     /**< The network is at fault, or two peers share an epid. */
    PSM2_EPID_INVALID_PKEY = 50,      /**< The peer is in another partition. */
    PSM2_EPID_PATH_RESOLUTION = 51,   /**< No path to the peer was found. */

    PSM2_MQ_NO_COMPLETIONS = 60, /**< Nothing is ready yet. */
    PSM2_MQ_TRUNCATION = 61,     /**< The message was longer than the receive buffer. */

    PSM2_AM_INVALID_REPLY = 70, /**< This token allows no reply, or no further one. */
    PSM2_IQ_INVALID_QUERY = 71, /**< psm2_info_query() has no such query. */

    PSM2_ERROR_LAST = 80 /**< Above every code. */
};
typedef enum psm2_error psm2_error_t;

/** Another name for PSM2_MQ_NO_COMPLETIONS. */
#define PSM2_MQ_INCOMPLETE PSM2_MQ_NO_COMPLETIONS

/** Stands for one error while its handler runs. */
typedef struct psm2_error_token *psm2_error_token_t;

/** An error handler. It gets the endpoint (NULL for the global handler), the code and a
 * description. What it returns becomes the result of the call that failed.
 */
typedef psm2_error_t (*psm2_ep_errhandler_t)(psm2_ep_t ep, const psm2_error_t error,
                                             const char *error_string, psm2_error_token_t token);

/** The handler that prints the error and ends the process. */
#define PSM2_ERRHANDLER_PSM_HANDLER ((psm2_ep_errhandler_t)-1)
/** The initial handler, which returns the code. With any handler, the reason for a failed start,
 * open or connect goes to stderr, unless PSM2_NO_VERBOSE_ERRORS is set.
 */
#define PSM2_ERRHANDLER_NO_HANDLER ((psm2_ep_errhandler_t)-2)
/** An older name for PSM2_ERRHANDLER_PSM_HANDLER. */
#define PSM2_ERRHANDLER_DEFAULT PSM2_ERRHANDLER_PSM_HANDLER
/** An older name for PSM2_ERRHANDLER_NO_HANDLER. */
#define PSM2_ERRHANDLER_NOP PSM2_ERRHANDLER_NO_HANDLER

/** The most bytes in a description that a handler is given. */
#define PSM2_ERRSTRING_MAXLEN 512

/** Choose what happens when a call fails.
 *
 * An endpoint starts with the handler that was global when it was opened. The global handler takes
 * the errors that belong to no endpoint, and may be set before psm2_init(). An idle poll, an
 * incomplete request, a failed probe or look-up and a request's own status never reach a handler.
 *
 * @param ep The endpoint, or NULL for the global handler.
 * @param errhandler A function, PSM2_ERRHANDLER_PSM_HANDLER or PSM2_ERRHANDLER_NO_HANDLER.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_error_register_handler(psm2_ep_t ep, const psm2_ep_errhandler_t errhandler);

/** Pass an error on to the library's own handler.
 *
 * For use inside an error handler. Like PSM2_ERRHANDLER_PSM_HANDLER, it prints the description and
 * ends the process.
 *
 * @param err_token The token that the handler was given.
 *
 * Returns: Only if the token is not valid, with PSM2_PARAM_ERR.
 */
psm2_error_t psm2_error_defer(psm2_error_token_t err_token);

/** Describe an error code.
 *
 * It accepts any integer, and needs no psm2_init().
 *
 * Returns: A static string, never NULL.
 */
const char *psm2_error_get_string(psm2_error_t error);

/* ---- Start-up ---- */

#define PSM2_VERNO 0x0202            /**< The API version, major number in the high byte. */
#define PSM2_VERNO_MAJOR 0x02        /**< Its major number. */
#define PSM2_VERNO_MINOR 0x02        /**< Its minor number. */
#define PSM2_VERNO_COMPAT_MAJOR 0x01 /**< The lowest major number that psm2_init() accepts. */

#define PSM2_MULTI_EP_CAP 0x1     /**< A process may open several endpoints. */
#define PSM2_LIB_REFCOUNT_CAP 0x2 /**< Calls of psm2_init() and psm2_finalize() are counted. */

/** Start the library.
 *
 * Calls are counted, so that several clients can share a process, and each is undone by one
 * psm2_finalize(). The library may be started again after the last of those.
 *
 * With PSM2_CUDA=1 it loads the CUDA driver. Without a usable driver or a GPU it still succeeds,
 * and buffers must then be in host memory; PSM2_INFO_QUERY_CONFIG tells which is the case.
 *
 * @param api_verno_major In: PSM2_VERNO_MAJOR. Out: the library's major number.
 * @param api_verno_minor In: PSM2_VERNO_MINOR. Out: the library's minor number.
 *
 * Returns: PSM2_OK, or PSM2_INIT_BAD_API_VERSION for a major number other than 1 or 2.
 */
psm2_error_t psm2_init(int *api_verno_major, int *api_verno_minor);

/** Undo one psm2_init().
 *
 * The last call closes the endpoints that are still open, and leaves no thread running. It first
 * delivers the sends that have completed, unless their receiver takes nothing for 5 seconds.
 *
 * Returns: PSM2_OK; PSM2_INIT_NOT_INIT if the library is not started; or PSM2_EP_CLOSE_TIMEOUT if
 * completed sends had to be dropped, as a line on stderr then says. The library is stopped even so.
 */
psm2_error_t psm2_finalize(void);

/** Ask which capabilities the library has.
 *
 * It needs no psm2_init(). This library has both PSM2_MULTI_EP_CAP and PSM2_LIB_REFCOUNT_CAP.
 *
 * @param req_cap_mask The capabilities of interest.
 *
 * Returns: Those of them that are present.
 */
uint64_t psm2_get_capability_mask(uint64_t req_cap_mask);

/** Make a random job key.
 *
 * One process of a job makes the key and gives it to the others. It needs no psm2_init().
 *
 * Returns: Nothing.
 */
void psm2_uuid_generate(psm2_uuid_t uuid_out);

/* ---- Endpoints ---- */

/** Ways to find a path through a fabric. */
enum psm2_path_res {
    PSM2_PATH_RES_NONE = 0, /**< Ask nobody. */
    PSM2_PATH_RES_OPP = 1,  /**< Ask through OFED Plus. */
    PSM2_PATH_RES_UMAD = 2  /**< Ask through management datagrams. */
};
typedef enum psm2_path_res psm2_path_res_t;

/** What a library may do to the CPU affinity. This one never changes it. */
#define PSM2_EP_OPEN_AFFINITY_SKIP 0  /**< Leave the CPU affinity alone. */
#define PSM2_EP_OPEN_AFFINITY_SET 1   /**< Allow a change if the caller has set none. */
#define PSM2_EP_OPEN_AFFINITY_FORCE 2 /**< Allow a change in any case. */

/** Selects the default partition. */
#define PSM2_EP_OPEN_PKEY_DEFAULT 0xffffffffffffffffULL

/** Options for psm2_ep_open(). In any member, -1 selects the default. */
struct psm2_ep_open_opts {
    int64_t timeout;               /**< Ignored: how long to wait for the device. */
    int unit;                      /**< The adapter, counted from 0. */
    int affinity;                  /**< A PSM2_EP_OPEN_AFFINITY_ value. */
    int shm_mbytes;                /**< Ignored: the size of shared memory. */
    int sendbufs_num;              /**< Ignored: send buffers to allocate. */
    uint64_t network_pkey;         /**< The partition key. */
    int port;                      /**< The adapter's port, counted from 1; 0 for any. */
    int outsl;                     /**< The service level of packets sent. */
    uint64_t service_id;           /**< Ignored: the service to name in path queries. */
    psm2_path_res_t path_res_type; /**< Ignored: how to find paths. */
    int senddesc_num;              /**< Ignored: send descriptors to allocate. */
    int imm_size;                  /**< Ignored: bytes to keep inside a descriptor. */
};

/** Get the default options for opening an endpoint.
 *
 * Call it first, and then change the members that matter.
 *
 * Returns: PSM2_OK, or PSM2_INIT_NOT_INIT.
 */
psm2_error_t psm2_ep_open_opts_get_defaults(struct psm2_ep_open_opts *opts);

/** Open an endpoint.
 *
 * The endpoint uses the devices in PSM2_DEVICES, which is read now. From here on it answers peers
 * that connect, even while the caller is busy elsewhere. A process may open several.
 *
 * @param unique_job_key The key that all endpoints of the job share.
 * @param opts Options, or NULL for the defaults.
 * @param ep Receives the endpoint.
 * @param epid Receives the name by which peers connect to it.
 *
 * Returns: PSM2_OK, PSM2_INIT_NOT_INIT, or an error that names what could not be set up.
 */
psm2_error_t psm2_ep_open(const psm2_uuid_t unique_job_key, const struct psm2_ep_open_opts *opts,
                          psm2_ep_t *ep, psm2_epid_t *epid);

#define PSM2_EP_CLOSE_GRACEFUL 0 /**< First deliver what has been sent. */
#define PSM2_EP_CLOSE_FORCE 1    /**< Close even if that fails. */

/** Close an endpoint.
 *
 * Its queue, addresses and requests go with it; receives may still be posted. Peers' requests that
 * depend on it end with PSM2_EPID_UNREACHABLE. A handler may not close its own endpoint.
 *
 * Either mode first delivers every send that has completed, whether or not it has been matched. In
 * a graceful close, those that have not completed get the timeout too, or 2 seconds if there is no
 * limit, and are then given up without an error.
 *
 * @param mode PSM2_EP_CLOSE_GRACEFUL or PSM2_EP_CLOSE_FORCE.
 * @param timeout How long to wait with no send delivered; 0 for no limit, negative for 10 seconds.
 * PSM2_CLOSE_TIMEOUT, if set, replaces it. Completed sends get at least 1 second, and in a forced
 * close just that.
 *
 * Returns: PSM2_OK; PSM2_EP_WAS_CLOSED; or PSM2_EP_CLOSE_TIMEOUT if a completed send is still not
 * delivered. After a graceful close the endpoint then remains, and must be closed again. After a
 * forced one it is gone, and a line on stderr says what was dropped.
 */
psm2_error_t psm2_ep_close(psm2_ep_t ep, int mode, int64_t timeout);

/** Make progress on an endpoint, without blocking.
 *
 * It takes in what has arrived, runs active message handlers and callbacks, and sends what was
 * waiting. If it keeps finding nothing, it gives way to other programs on this CPU, by a yield or a
 * nap of up to 1 ms.
 *
 * Returns: PSM2_OK if something happened, otherwise PSM2_OK_NO_PROGRESS.
 */
psm2_error_t psm2_poll(psm2_ep_t ep);

/** Count the adapters.
 *
 * A host without one reports a single unit, which stands for its ordinary network. Units keep the
 * kernel's numbers, so a container that has only /dev/hfi1_1 reports two, the first of them
 * inactive.
 *
 * Returns: PSM2_OK, or PSM2_INIT_NOT_INIT.
 */
psm2_error_t psm2_ep_num_devunits(uint32_t *num_units);

/** One open endpoint, as psm2_ep_query() describes it. */
typedef struct psm2_epinfo {
    psm2_ep_t ep;      /**< Its handle. */
    psm2_epid_t epid;  /**< Its name. */
    psm2_uuid_t uuid;  /**< Its job key. */
    uint16_t jkey;     /**< The first 16 bits of that key. */
    char uuid_str[64]; /**< The job key as text. */
} psm2_epinfo_t;

/** List the open endpoints of this process.
 *
 * @param num_of_epinfo In: the room in the array, at least 1. Out: the entries written.
 * @param array_of_epinfo Receives the entries.
 *
 * Returns: PSM2_OK, or PSM2_EP_WAS_CLOSED if no endpoint is open.
 */
psm2_error_t psm2_ep_query(int *num_of_epinfo, psm2_epinfo_t *array_of_epinfo);

/* ---- Epids ---- */

/** Get the part of an epid that names a host's network address.
 *
 * Returns: The network id, for use with psm2_map_nid_hostname().
 */
uint64_t psm2_epid_nid(psm2_epid_t epid);

/** Get the part of an epid that tells apart the endpoints at one network address.
 *
 * Returns: The adapter's context, or the UDP port.
 */
uint64_t psm2_epid_context(psm2_epid_t epid);

/** An older name for psm2_epid_context().
 *
 * Returns: What psm2_epid_context() does.
 */
uint64_t psm2_epid_port(psm2_epid_t epid);

/** Give host names to network ids, for use in error messages.
 *
 * The names are copied. An id keeps the first name that it is given.
 *
 * @param num The length of both arrays.
 * @param nids Values from psm2_epid_nid().
 * @param hostnames The name for each.
 *
 * Returns: PSM2_OK, or PSM2_NO_MEMORY.
 */
psm2_error_t psm2_map_nid_hostname(int num, const uint64_t *nids, const char **hostnames);

/** Ask whether a peer shares memory with an endpoint.
 *
 * @param result Receives nonzero if it does, otherwise 0.
 *
 * Returns: PSM2_OK, or PSM2_EPID_UNKNOWN for an epid that is not recognised.
 */
psm2_error_t psm2_ep_epid_share_memory(psm2_ep_t ep, psm2_epid_t epid, int *result);

/* ---- Connections ---- */

/** Connect to peers, and get their addresses.
 *
 * Each peer gets the first enabled device that reaches it. It need not connect back, or be inside
 * the library. The list may hold duplicates, the endpoint's own epid and peers that are already
 * connected: a peer always has the same address.
 *
 * @param num_of_epid The length of each array.
 * @param array_of_epid The peers.
 * @param array_of_epid_mask Zero for each entry to skip; NULL skips none.
 * @param array_of_errors Receives the result for each peer.
 * @param array_of_epaddr Receives the address of each peer that was connected.
 * @param timeout The longest wait, raised to 1 second if it is less; 0 or negative for no limit.
 * PSM2_CONNECT_TIMEOUT, if set, replaces it. A network peer that is silent for PSM2_PEER_TIMEOUT is
 * given up in any case.
 *
 * Returns: PSM2_OK, or the gravest of the peers' errors, such as PSM2_EPID_UNREACHABLE,
 * PSM2_EPID_INVALID_UUID_KEY or PSM2_TIMEOUT.
 */
psm2_error_t psm2_ep_connect(psm2_ep_t ep, int num_of_epid, const psm2_epid_t *array_of_epid,
                             const int *array_of_epid_mask, psm2_error_t *array_of_errors,
                             psm2_epaddr_t *array_of_epaddr, int64_t timeout);

#define PSM2_EP_DISCONNECT_GRACEFUL PSM2_EP_CLOSE_GRACEFUL /**< First deliver what was sent. */
#define PSM2_EP_DISCONNECT_FORCE PSM2_EP_CLOSE_FORCE       /**< Fail the sends under way. */

/** Disconnect from peers gracefully.
 *
 * This is psm2_ep_disconnect2() with PSM2_EP_DISCONNECT_GRACEFUL.
 *
 * Returns: PSM2_OK, or PSM2_TIMEOUT if sends to some peer are still under way; it stays connected.
 */
psm2_error_t psm2_ep_disconnect(psm2_ep_t ep, int num_of_epaddr, psm2_epaddr_t *array_of_epaddr,
                                const int *array_of_epaddr_mask, psm2_error_t *array_of_errors,
                                int64_t timeout);

/** Give up the addresses of peers.
 *
 * Like connecting, this is one-sided: the peer is not told, and may go on sending to this endpoint.
 * Receives that name the peer end with PSM2_EPID_UNREACHABLE, and its label and context pointer are
 * forgotten. A peer may be the endpoint itself, or already gone.
 *
 * A graceful disconnect first waits for the sends to the peer. A forced one fails those that are
 * not complete. If any of them has begun it breaks the connection, and requests that depend on it
 * fail at both ends. Sends that have completed, at either end, are delivered in every case, unless
 * the connection has to be broken and the peer takes nothing for 1 second.
 *
 * @param num_of_epaddr The length of each array.
 * @param array_of_epaddr The peers. Each one that is disconnected is set to NULL.
 * @param array_of_epaddr_mask Zero for each entry to skip; NULL skips none.
 * @param array_of_errors Receives the result for each peer.
 * @param mode PSM2_EP_DISCONNECT_GRACEFUL or PSM2_EP_DISCONNECT_FORCE.
 * @param timeout How long to wait with no send delivered; 0 for no limit. A negative one forces.
 *
 * Returns: PSM2_OK, or PSM2_TIMEOUT. In a graceful disconnect that means that sends to some peer
 * are still under way, and it stays connected; in a forced one, that completed sends were dropped.
 */
psm2_error_t psm2_ep_disconnect2(psm2_ep_t ep, int num_of_epaddr, psm2_epaddr_t *array_of_epaddr,
                                 const int *array_of_epaddr_mask, psm2_error_t *array_of_errors,
                                 int mode, int64_t timeout);

/** A connection, as the look-up calls describe it. */
typedef struct psm2_epconn {
    psm2_epaddr_t addr; /**< The peer. */
    psm2_ep_t ep;       /**< The local endpoint. */
    psm2_mq_t mq;       /**< That endpoint's queue. */
} psm2_epconn_t;

/** Find the connection to a peer, on any endpoint of this process.
 *
 * Returns: PSM2_OK, PSM2_EP_WAS_CLOSED if no endpoint is open, or PSM2_EPID_UNKNOWN, which does not
 * reach the error handler.
 */
psm2_error_t psm2_ep_epid_lookup(psm2_epid_t epid, psm2_epconn_t *epconn);

/** Find one endpoint's connection to a peer.
 *
 * A connection that has ended is not found, so that the caller connects again. The exception is a
 * peer that has closed or died, and that the caller had not connected to: its messages may wait.
 *
 * Returns: PSM2_OK, PSM2_EP_WAS_CLOSED, or PSM2_EPID_UNKNOWN, which does not reach the error
 * handler.
 */
psm2_error_t psm2_ep_epid_lookup2(psm2_ep_t ep, psm2_epid_t epid, psm2_epconn_t *epconn);

/** Get the epid of a peer.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_epaddr_to_epid(psm2_epaddr_t epaddr, psm2_epid_t *epid);

/** Name a peer in error messages.
 *
 * @param epaddr_label_string The name. It must stay valid for as long as the address does.
 *
 * Returns: Nothing.
 */
void psm2_epaddr_setlabel(psm2_epaddr_t epaddr, const char *epaddr_label_string);

/** Attach a pointer of the caller's to a peer.
 *
 * The library never follows the pointer. A repeated connect leaves it in place.
 *
 * Returns: Nothing.
 */
void psm2_epaddr_setctxt(psm2_epaddr_t epaddr, void *ctxt);

/** Get the pointer that is attached to a peer.
 *
 * Returns: What psm2_epaddr_setctxt() stored last, or NULL if nothing was.
 */
void *psm2_epaddr_getctxt(psm2_epaddr_t epaddr);

/* ---- Options ---- */

/** The groups of options. */
enum psm2_component {
    PSM2_COMPONENT_CORE = 0, /**< PSM2_CORE_OPT_ keys. */
    PSM2_COMPONENT_MQ = 1,   /**< PSM2_MQ_OPT_ keys. */
    PSM2_COMPONENT_AM = 2,   /**< PSM2_AM_OPT_ keys. */
    PSM2_COMPONENT_IB = 3    /**< PSM2_IB_OPT_ keys. */
};
typedef enum psm2_component psm2_component_t;

/** An option for psm2_mq_init(). */
struct psm2_optkey {
    uint32_t key; /**< A PSM2_MQ_OPT_ key. */
    void *value;  /**< Points to its value. */
};

/** A debug mask, which is only stored. It has no object, and may be used before psm2_init(). */
#define PSM2_CORE_OPT_DEBUG 0x101
/** The pointer attached to an epaddr. Setting stores optval itself; getting writes a void *. */
#define PSM2_CORE_OPT_EP_CTXT 0x102

/** The service level, 0 to 31, that an endpoint uses by default. */
#define PSM2_IB_OPT_DF_SL 0x201
/** The service level, 0 to 31, for one epaddr. */
#define PSM2_IB_OPT_EP_SL 0x202

/** The longest message that an MQ sends over the network before it is matched. */
#define PSM2_MQ_OPT_RNDV_IB_SZ 0x301
#define PSM2_MQ_RNDV_HFI_SZ PSM2_MQ_OPT_RNDV_IB_SZ
#define PSM2_MQ_RNDV_IPATH_SZ PSM2_MQ_OPT_RNDV_IB_SZ
/** The longest message that an MQ sends within a host before it is matched. */
#define PSM2_MQ_OPT_RNDV_SHM_SZ 0x302
#define PSM2_MQ_RNDV_SHM_SZ PSM2_MQ_OPT_RNDV_SHM_SZ
/** Obsolete: setting it does nothing, and getting it gives PSM2_UNEXPECTED_MB. */
#define PSM2_MQ_OPT_SYSBUF_MYBYTES 0x303
#define PSM2_MQ_MAX_SYSBUF_MBYTES PSM2_MQ_OPT_SYSBUF_MYBYTES

/** The longest active message payload, for an epaddr or NULL. Read-only. */
#define PSM2_AM_OPT_FRAG_SZ 0x401
#define PSM2_AM_MAX_FRAG_SZ PSM2_AM_OPT_FRAG_SZ
/** The most arguments in an active message, for an epaddr or NULL. Read-only. */
#define PSM2_AM_OPT_NARGS 0x402
#define PSM2_AM_MAX_NARGS PSM2_AM_OPT_NARGS
/** The most handlers on an endpoint, for an epaddr or NULL. Read-only. */
#define PSM2_AM_OPT_HANDLERS 0x403
#define PSM2_AM_MAX_HANDLERS PSM2_AM_OPT_HANDLERS

/** Set an option.
 *
 * Each value is a uint32_t, except that of PSM2_CORE_OPT_EP_CTXT.
 *
 * @param component The group that the key belongs to.
 * @param component_obj The endpoint, address or queue that the key applies to, or NULL if none.
 * @param optname The key.
 * @param optval Points to the value.
 * @param optlen The size of the value.
 *
 * Returns: PSM2_OK, PSM2_OPT_READONLY, or PSM2_PARAM_ERR for an unknown component or key.
 */
psm2_error_t psm2_setopt(psm2_component_t component, const void *component_obj, int optname,
                         const void *optval, uint64_t optlen);

/** Get an option.
 *
 * Each value is a uint32_t, except that of PSM2_CORE_OPT_EP_CTXT.
 *
 * @param component The group that the key belongs to.
 * @param component_obj The endpoint, address or queue that the key applies to, or NULL if none.
 * @param optname The key.
 * @param optval Receives the value.
 * @param optlen In: the room at optval. Out: the size of the value, even if it did not fit.
 *
 * Returns: PSM2_OK, PSM2_NO_MEMORY if the value did not fit, or PSM2_PARAM_ERR for an unknown
 * component or key.
 */
psm2_error_t psm2_getopt(psm2_component_t component, const void *component_obj, int optname,
                         void *optval, uint64_t *optlen);

/* ---- Queries ---- */

/** The questions for psm2_info_query(), each with the members of its arguments in order. The answer
 * is a uint32_t, unless a length is among them: then it is a string of at most that many bytes.
 */
typedef enum psm2_info_query_et {
    PSM2_INFO_QUERY_NUM_UNITS,         /**< (): how many units there are. */
    PSM2_INFO_QUERY_NUM_PORTS,         /**< (): how many ports a unit has. */
    PSM2_INFO_QUERY_UNIT_STATUS,       /**< (unit): nonzero if it is active. */
    PSM2_INFO_QUERY_UNIT_PORT_STATUS,  /**< (unit, port): nonzero if it is active. */
    PSM2_INFO_QUERY_NUM_FREE_CONTEXTS, /**< (unit): how many contexts are unused. */
    PSM2_INFO_QUERY_NUM_CONTEXTS,      /**< (unit): how many contexts it has. */
    PSM2_INFO_QUERY_CONFIG,            /**< (mq, epaddr): psm2_info_query_config bits. */
    PSM2_INFO_QUERY_THRESH,            /**< (mq, epaddr, mstq): a message size. */
    PSM2_INFO_QUERY_DEVICE_NAME,       /**< (mq, epaddr, length): the device for this peer. */
    PSM2_INFO_QUERY_MTU,               /**< (mq, epaddr): the payload of one packet. */
    PSM2_INFO_QUERY_LINK_SPEED,        /**< (mq, epaddr): the link's Gb/s; 0 if unknown. */
    PSM2_INFO_QUERY_NETWORK_TYPE,      /**< (length): the kind of network. */
    PSM2_INFO_QUERY_FEATURE_MASK,      /**< (): psm2_info_query_feature_mask bits. */
    PSM2_INFO_QUERY_LAST               /**< The number of questions. */
} psm2_info_query_t;

/** How a peer is reached: one of the first three bits, and for the network some of the others. */
enum psm2_info_query_config {
    PSM2_INFO_QUERY_CONFIG_IPS = 1 << 0,     /**< Over the network. */
    PSM2_INFO_QUERY_CONFIG_AMSH = 1 << 1,    /**< Through shared memory. */
    PSM2_INFO_QUERY_CONFIG_SELF = 1 << 2,    /**< It is the endpoint itself. */
    PSM2_INFO_QUERY_CONFIG_CUDA = 1 << 3,    /**< Buffers may be on a GPU. */
    PSM2_INFO_QUERY_CONFIG_PIO = 1 << 4,     /**< The CPU writes packets. */
    PSM2_INFO_QUERY_CONFIG_DMA = 1 << 5,     /**< The device fetches packets. */
    PSM2_INFO_QUERY_CONFIG_GDR_COPY = 1 << 6 /**< The CPU maps GPU memory. */
};

/** The sizes that PSM2_INFO_QUERY_THRESH can ask for, in one range for each transport. */
enum psm2_info_query_thresh_et {
    PSM2_INFO_QUERY_THRESH_IPS_START = 0,
    PSM2_INFO_QUERY_THRESH_IPS_PIO_DMA = 0,       /**< Where bulk sending takes over. */
    PSM2_INFO_QUERY_THRESH_IPS_TINY = 1,          /**< What fits in a packet's header. */
    PSM2_INFO_QUERY_THRESH_IPS_PIO_FRAG_SIZE = 2, /**< The payload of a packet sent singly. */
    PSM2_INFO_QUERY_THRESH_IPS_DMA_FRAG_SIZE = 3, /**< The payload of a packet sent in bulk. */
    PSM2_INFO_QUERY_THRESH_IPS_RNDV = 4,          /**< Where a rendezvous takes over. */
    PSM2_INFO_QUERY_THRESH_IPS_END = 4,
    PSM2_INFO_QUERY_THRESH_AMSH_START = 5,
    PSM2_INFO_QUERY_THRESH_AMSH_END = 5,
    PSM2_INFO_QUERY_THRESH_SELF_START = 6,
    PSM2_INFO_QUERY_THRESH_SELF_END = 6
};

/** What the library is able to do. */
enum psm2_info_query_feature_mask {
    PSM2_INFO_QUERY_FEATURE_CUDA = 1 << 0 /**< Use buffers on a GPU. */
};

/** One argument of psm2_info_query(). */
typedef union psm2_info_query_arg {
    uint32_t unit;                       /**< An adapter, counted from 0. */
    uint32_t port;                       /**< Its port, counted from 1. */
    size_t length;                       /**< The room for a string. */
    psm2_mq_t mq;                        /**< A queue. */
    psm2_epaddr_t epaddr;                /**< A peer of that queue's endpoint. */
    enum psm2_info_query_thresh_et mstq; /**< Which size. */
} psm2_info_query_arg_t;

/** Ask about the devices, or about the way to a peer.
 *
 * It needs no psm2_init(). A host without an adapter reports one active unit.
 *
 * @param query The question; psm2_info_query_t lists the arguments and the answer of each.
 * @param out Receives the answer.
 * @param nargs The number of arguments, which must be the one that the question takes.
 * @param args The arguments.
 *
 * Returns: PSM2_OK; PSM2_IQ_INVALID_QUERY for an unknown question, or for a size of another
 * transport than the peer's; or PSM2_EPID_UNREACHABLE if the peer is gone.
 */
psm2_error_t psm2_info_query(psm2_info_query_t query, void *out, size_t nargs,
                             psm2_info_query_arg_t args[]);

#ifdef __cplusplus
}
#endif

#endif
