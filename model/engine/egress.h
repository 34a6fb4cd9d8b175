/* The checks on a packet that is about to leave.  Each returns the rule it breaks, or RULES_KEPT.
 */
#ifndef MODEL_EGRESS_H
#define MODEL_EGRESS_H

#include "context.h"
#include "rules.h"

/* A failure halts the send context. */
enum rule egress_check_pio(const struct context *context, const struct packet *packet);
/* The driver makes these on the template of an SDMA request. */
enum rule egress_check_template(const struct packet *packet);
/* The port discards a packet that fails these. */
enum rule egress_check_port(const struct unit *unit, const struct packet *packet);
/* Reports @rule with the packet's fields, and returns the driver's negative errno. */
int egress_report(enum rule rule, pid_t pid, const struct packet *packet);

#endif
