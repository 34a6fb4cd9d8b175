/* How long an endpoint lingers for its peers' sake, once its own messages are delivered.  They
 * still need our last acknowledgements, or they would count their last sends as lost. */
#pragma once

#include "ptl/transport.h"
#include "ptl_ips/ips.h"

struct departure_state {
    enum departure how;
    uint64_t began_at;
    uint64_t linger;     /* after the start, or after the last probe from a peer */
    uint64_t next_probe; /* with DEPARTURE_EXIT */
};

/* With @has_bounces, a peer whose packets we no longer take learns so from its device. */
void departure_begin(struct departure_state *departure, struct ips *ips, enum departure how,
                     uint64_t time_left, bool has_bounces);
bool departure_is_over(struct departure_state *departure, struct ips *ips);
