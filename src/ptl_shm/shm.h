/* The transport within a host.  Callers hold the endpoint's lock, except where noted. */
#pragma once

#include "base/config.h"
#include "ptl/ptl.h"

struct shm;

/* Listens at host->epid.  PSM2_EPID_ALREADY_CONNECTED means that another endpoint has that epid. */
psm2_error_t shm_create(struct ptl_host *host, const struct config *config, struct shm **out,
                        struct failure *why);

/* Breaks every link.  What was sent stays readable by its receivers. */
void shm_destroy(struct shm *shm);

/* Peers take the endpoint to be alive for as long as one thread is between these two calls, which
 * need no lock.  The first must come before any connection. */
void shm_begin_life(struct shm *shm);
void shm_end_life(struct shm *shm);

/* Starts to connect to a peer that is PEER_IDLE, or leaves it so if it must be asked again later.
 * PSM2_EPID_UNKNOWN means that it is not on this host. */
psm2_error_t shm_connect(struct shm *shm, struct psm2_epaddr *peer, struct failure *why);

/* Gives up on a peer that is PEER_CONNECTING. */
void shm_abandon_connect(struct psm2_epaddr *peer);

bool shm_is_on_this_host(psm2_epid_t epid);

/* Readable when shm_handshake() has work.  Needs no lock. */
int shm_handshake_fd(const struct shm *shm);
void shm_handshake(struct shm *shm);

/* One pass over the links that have work.  Returns how much was done; makes no system call unless a
 * peer is asleep or stalled. */
unsigned shm_progress(struct shm *shm);

/* Busy-polls the hot links @looks times, unless a link has other work, and reads the first slot to
 * arrive.  Returns how much was done. */
unsigned shm_stare(struct shm *shm, unsigned looks);

/* Housekeeping, wanted every 10 to 100 ms: stops polling quiet links, and checks that peers are
 * alive.  Returns how many dead peers it found. */
unsigned shm_chores(struct shm *shm, uint64_t now);

/* Asks peers to make @fd readable when they have something for us, and returns how long the caller
 * may sleep on it, once a further shm_progress() has found nothing. */
uint64_t shm_prepare_sleep(struct shm *shm, int *fd);
void shm_end_sleep(struct shm *shm);
