/* The protocol engine: reliable, ordered messages between hosts over a HAL.
 *
 * It makes no system call and reads no clock.  Packets, the time and random numbers come in; HAL
 * calls and its next deadline go out.  Callers hold the endpoint's lock.  docs/protocol.md has the
 * rules. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"
#include "ptl/ptl.h"
#include "ptl_ips/path/counters.h"

struct ips_params {
    struct ptl_host *host;
    const struct config *config;
    struct hal *const *rails; /* the first is the one that host->epid names */
    unsigned rail_count;
    uint64_t seed; /* for ids and jitter, which need not be secret */
    uint32_t uid;
    uint64_t (*draw_random)(struct ptl_host *host); /* for nonces and secrets: unpredictable */
};

struct ips;

/* With host->keyring, a rail's packets must hold this much. */
enum { IPS_LEAST_SEALED_MTU = 304 };

/* NULL when memory has run out.  The rails stay the caller's. */
struct ips *ips_create(const struct ips_params *params, uint64_t now);

/* Ends every connection without telling the peer, and makes the last use of the rails.  A rail may
 * still be reading the data of sends, so it is to be closed before ips_destroy() frees the data. */
void ips_stop(struct ips *ips);
void ips_destroy(struct ips *ips);

/* Starts to connect to a peer that is PEER_IDLE, at these addresses.  If we can send to none of
 * them, the peer may still call us. */
enum status ips_connect_at(struct ips *ips, struct peer *peer, const struct hal_address *addresses,
                           unsigned count, uint64_t now);

/* Gives up on a peer that is PEER_CONNECTING. */
void ips_abandon_connect(struct peer *peer);

/* For a process that is about to end without closing, so that no peer takes its last messages for
 * lost.  ips_confirm() returns whether every peer that has ever sent data has responded since
 * ips_begin_confirming().  With @probing, it sends the others an acknowledgement in a probe. */
void ips_begin_confirming(struct ips *ips);
bool ips_confirm(struct ips *ips, bool probing);

/* Breaks every connection and tells the peers, again and again until ips_is_closed(). */
void ips_begin_closing(struct ips *ips, uint64_t now);
bool ips_is_closed(const struct ips *ips);

/* When a probe last showed that a live peer has missed our CLOSE. */
uint64_t ips_probed_while_closing(const struct ips *ips);

bool ips_has_connections(const struct ips *ips);

/* One pass: receives, runs the timers, and sends.  Returns how many packets came, less keepalives.
 */
unsigned ips_progress(struct ips *ips, uint64_t now);

/* Sends the keepalives that are due.  Wanted every 100 ms or sooner. */
void ips_keep_alive(struct ips *ips, uint64_t now);

/* The sending half of a pass alone. */
void ips_flush(struct ips *ips, uint64_t now);

/* When the next pass is due even if no packet comes; NEVER if there is no such time. */
uint64_t ips_deadline(const struct ips *ips);

/* Whether anything has been sent since the last pass, or is waiting to be. */
bool ips_is_busy(const struct ips *ips);

/* Those of the first rail, less what the engine's filters take away. */
const struct hal_caps *ips_caps(const struct ips *ips);

const struct ips_counters *ips_counters(const struct ips *ips);

/* Why packets may not be reaching a peer that is up or connecting. */
struct net_error {
    uint8_t kind;     /* enum hal_net_error */
    uint32_t address; /* with NET_ERROR_TRANSLATED: what ours or the peer's has become */
    bool is_believed; /* false with a key, since anyone can forge a bounce */
};

struct net_error ips_net_error(const struct peer *peer);

/* For a peer that is up: the payload bytes in its packets, and a change of its service level. */
uint32_t ips_peer_mtu(const struct peer *peer);
void ips_peer_reroute(struct peer *peer);
