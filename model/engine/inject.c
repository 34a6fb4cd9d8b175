#include "inject.h"
#include "context.h"
#include "faults.h"
#include "node.h"

#include <errno.h>
#include <stdlib.h>

/* The kinds of fault come first. */
enum event { CABLE_OUT = FAULT_KINDS, CABLE_IN, NEW_LID, NEW_LMC, NEW_SL, FATAL, EVENTS };

static const char *event_name(unsigned event)
{
    static const char *const names[] = { "link-down",  "link-up",   "lid-change",
                                         "lmc-change", "sl-change", "fatal" };

    return event < FAULT_KINDS ? fault_name(event) : names[event - FAULT_KINDS];
}

static unsigned parse_event(const char *text, size_t length)
{
    for (unsigned event = 0; event < EVENTS; event++)
        if (strlen(event_name(event)) == length && strncmp(event_name(event), text, length) == 0)
            return event;
    die("unknown event '%s': name a fault option, or link-down, link-up, lid-change, lmc-change, "
        "sl-change or fatal",
        text);
}

void inject_request(const char *text)
{
    size_t length = strcspn(text, "@");
    struct request request = { .operation = OP_INJECT, .arg = { parse_event(text, length) } };

    if (text[length]) {
        char *end;
        request.arg[1] = strtoull(text + length + 1, &end, 0);
        if (*end || !request.arg[1] || request.arg[1] > UINT16_MAX)
            die("'%s' is not a LID", text + length + 1);
        if (request.arg[0] < PACKET_FAULT_KINDS)
            die("a packet fault strikes the next packet, and takes no LID");
    }

    int64_t result = channel_ask(&request, NULL);
    if (result == -ENXIO)
        die("no port has the LID %s", text + length + 1);
    if (result < 0)
        die("--inject works only inside a running model");
}

static void strike(struct unit *unit, unsigned event)
{
    if (event == FAULT_HALT) {
        for (unsigned i = 0; i < options.contexts; i++)
            if (unit->contexts[i])
                fault_halt(unit->contexts[i]);
    } else if (event < FAULT_KINDS) {
        fault_strike_unit(event, unit);
    } else if (event == CABLE_OUT) {
        unit_drop_link(unit);
    } else if (event == CABLE_IN) {
        unit_restore_link(unit, 0);
    } else if (event == FATAL) {
        unit_fail(unit);
    } else if (event == NEW_LID) {
        unit_change_lid(unit);
    } else if (event == NEW_SL) {
        unit_change_levels(unit);
    } else {
        unit_raise_event(unit, HFI1_EVENT_LMC_CHANGE);
    }
}

int inject_serve(uint64_t event, uint64_t lid)
{
    struct unit *unit;

    if (event >= EVENTS)
        return -EINVAL;
    if (lid && !unit_of_lid(lid))
        return -ENXIO;
    /* What was sent before the request is not its target. */
    contexts_step(clock_now());
    if (event < PACKET_FAULT_KINDS)
        fault_request(event);
    else
        for (unsigned i = 0; (unit = unit_at(i)); i++)
            if (!lid || unit_owns_lid(unit, lid))
                strike(unit, event);
    return 0;
}
