/* When faults strike.  Each kind draws from a sequence of its own, so the seed alone decides the
 * ordinal numbers of the packets that it is due at. */
#ifndef MODEL_FAULTS_H
#define MODEL_FAULTS_H

#include "context.h"

void faults_init(void);
const char *fault_name(enum fault kind);
/* For the details of a fault. */
unsigned fault_random(unsigned limit);

/* Returns the fault of the next packet, having counted it, or NO_FAULT. */
enum fault fault_for_packet(const struct packet *packet);
bool fault_wants_bad_tid(const struct packet *packet);
/* Halts, freezes or cuts off a context that has just sent, if that is due. */
void faults_strike_sender(struct context *context);

/* Whether a fault is due at this step of a recovery, and whether before or after it. */
enum strike { STRIKE_NONE, STRIKE_BEFORE, STRIKE_AFTER };
enum strike fault_for_recovery_step(void);
void faults_strike_recovery(struct context *context);

/* Makes a packet fault due now. */
void fault_request(enum fault kind);
void fault_halt(struct context *context);
/* A freeze or a link drop. */
void fault_strike_unit(enum fault kind, struct unit *unit);

#endif
