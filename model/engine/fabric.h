/* The switches: they route a packet by its DLID, and are where packet faults happen. */
#ifndef MODEL_FABRIC_H
#define MODEL_FABRIC_H

#include "context.h"

/* May change the packet's header.  @pid is named if a rule is broken. */
void fabric_send(const struct context *from, pid_t pid, struct packet *packet);
/* Lets go of packets that have been held back long enough. */
void fabric_step(int64_t now);

#endif
