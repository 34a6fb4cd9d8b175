/* An adapter and its one port. */
#ifndef MODEL_UNIT_H
#define MODEL_UNIT_H

#include "base.h"
#include "link.h"
#include "options.h"

enum { FIRST_USER_CONTEXT = 17, FLOWS = 32, PKEYS = 16, MANAGEMENT_LANE = 15, DATA_LANES = 8 };

struct context;

struct unit {
    unsigned node, number, lid;
    struct link link;
    int64_t link_time; /* up to which the link has run */
    enum link_state shown;
    int64_t thaw_at; /* 0 unless frozen */
    bool dead;
    bool has_other_levels; /* its SLs map to SCs by port_other_sl_to_sc() */
    struct context *contexts[MAX_CONTEXTS];
    uint64_t (*left_flows)[FLOWS]; /* of each context's last owner */
};

/* The tables that the fabric manager has given every port. */
unsigned port_sl_to_sc(unsigned sl);
unsigned port_other_sl_to_sc(unsigned sl);
unsigned port_sc_to_vl(unsigned sc);
unsigned port_vl_mtu(unsigned vl);
unsigned port_pkey(unsigned index);
bool port_has_pkey(unsigned pkey);

/* The base LID that a port with @lid changes to: as far from the top as that is from the bottom. */
unsigned port_other_lid(unsigned lid);

void unit_init(struct unit *unit, unsigned node, unsigned number, unsigned lid);
void unit_step(struct unit *unit, int64_t now);
/* Ends at once a freeze or a bring-up that is under way. */
void unit_recover(struct unit *unit);
bool unit_is_recovering(const struct unit *unit);
bool unit_is_running(const struct unit *unit);
bool unit_owns_lid(const struct unit *unit, unsigned lid);
unsigned unit_free_contexts(const struct unit *unit);

void unit_raise_event(struct unit *unit, uint64_t event);
/* Each of these switches between two settings.  The driver raises no event for the first. */
void unit_change_levels(struct unit *unit);
void unit_change_lid(struct unit *unit);
void unit_freeze(struct unit *unit);
void unit_drop_link(struct unit *unit);
void unit_restore_link(struct unit *unit, int64_t after);
void unit_fail(struct unit *unit);

#endif
