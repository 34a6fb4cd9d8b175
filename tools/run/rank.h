/* What a launcher's variables tell about this process. psm2-run and the shim both use it. */
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Set if PSM2_DEVICES has the network only in case the job later reaches another host. */
#define NETWORK_IS_OPTIONAL "ANYPSM_NETWORK_OPTIONAL"
#define ALL_DEVICES "self,shm,hfi"

/* The psm2-run through which to start spawned ranks, where mpirun will not do so. Open MPI hands
 * variables with this prefix down to them. */
#define SPAWN_AGENT "OMPI_MCA_anypsm_spawn_agent"

/* Whether an MPI's launcher started this process, or one of its ancestors. */
bool rank_is_launched(void);

/* Whether this process is the one that warns for its job; PSM2_WARN_MPI=0 leaves none. */
bool rank_warns_for_job(void);

bool rank_hides_failed_open(void);

/* Sets PSM2_ON_PEER_LOST=abort, unless the environment or the site file has chosen. */
void rank_abort_on_lost_peer(void);

#pragma GCC visibility pop
