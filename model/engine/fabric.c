#include "fabric.h"
#include "egress.h"
#include "faults.h"
#include "node.h"
#include "pcap.h"
#include "receive.h"
#include "stats.h"

#include <stdlib.h>

#define LONGEST_HOLD MILLISECOND
enum { MOST_OVERTAKERS = 8 };

static struct held_packet {
    struct held_packet *next;
    const struct unit *from;
    int64_t release_at;
    unsigned overtakers; /* still to come */
    struct packet packet;
    uint8_t payload[];
} * held;

static const struct harm harms[FAULT_KINDS + 1] = {
    [FAULT_DAMAGE] = { .rhf_errors = RHF_ICRC },
    [FAULT_ECC] = { .rhf_errors = RHF_ECC },
    [FAULT_LENGTH] = { .rhf_errors = RHF_LENGTH },
    [FAULT_KDETH_LENGTH] = { .rhf_errors = RHF_KDETH_LENGTH },
    [FAULT_LINK_BLOCK] = { .rhf_errors = RHF_LINK },
    [FAULT_LINK_UNCORRECTABLE] = { .rhf_errors = RHF_LINK_UNCORRECTABLE },
    [FAULT_OPCODE] = { .error_code = RTE_OPCODE },
    [FAULT_KDETH_SHORT] = { .error_code = RTE_KDETH_SHORT },
    [FAULT_VERSION] = { .error_code = RTE_VERSION },
    [FAULT_CONTEXT] = { .error_code = RTE_CONTEXT },
    [FAULT_KDETH_TID] = { .error_code = RTE_TID },
    [FAULT_HEADERS_FULL] = { .headers_full = true },
    [FAULT_EAGER_FULL] = { .eager_full = true },
};

static void deliver(const struct unit *from, const struct packet *packet, const struct harm *harm)
{
    struct unit *to = unit_of_lid(packet_get(packet, LRH_DLID));
    unsigned index = packet_get(packet, BTH_CONTEXT) - FIRST_USER_CONTEXT;

    if (!to || !link_carries_data(&to->link) ||
        (options.separate_rails && to->number != from->number))
        stats.dropped_no_route++;
    else if (packet_get(packet, BTH_QP) != KDETH_QP || index >= options.contexts ||
             !to->contexts[index])
        stats.dropped_no_context++;
    else if (!unit_is_running(to))
        stats.dropped_stopped++;
    else
        receive_packet(to->contexts[index], packet, harm);
}

static void hold_back(const struct unit *from, const struct packet *packet)
{
    struct held_packet *entry = allocate(sizeof(*entry) + packet->length);

    *entry = (struct held_packet){ held, from, clock_now() + LONGEST_HOLD,
                                   1 + fault_random(MOST_OVERTAKERS), *packet };
    entry->packet.payload = memcpy(entry->payload, packet->payload, packet->length);
    held = entry;
}

/* @dlid is that of a packet that has just overtaken, or 0. */
static void release_held(int64_t now, unsigned dlid)
{
    for (struct held_packet **link = &held, *entry; (entry = *link);) {
        entry->overtakers -= packet_get(&entry->packet, LRH_DLID) == dlid;
        if (entry->overtakers && now < entry->release_at) {
            link = &entry->next;
            continue;
        }
        deliver(entry->from, &entry->packet, &harms[NO_FAULT]);
        *link = entry->next;
        free(entry);
    }
}

void fabric_step(int64_t now)
{
    release_held(now, 0);
}

static void flip_bit(uint8_t *bytes, unsigned length)
{
    bytes[fault_random(length)] ^= 1U << fault_random(8);
}

/* The fields by which the chip routes and places a packet stay whole: the HCRC guards those. */
static void deliver_damaged(const struct unit *from, const struct packet *packet,
                            const struct harm *harm)
{
    static uint8_t payload[MAX_MTU];
    struct packet damaged = *packet;

    flip_bit(damaged.header + PBC_BYTES + SOFTWARE_WORDS_AT, HEADER_BYTES - SOFTWARE_WORDS_AT);
    damaged.payload = memcpy(payload, packet->payload, packet->length);
    if (packet->length)
        flip_bit(payload, packet->length);
    deliver(from, &damaged, harm);
}

static void deliver_old_generation(const struct unit *from, const struct packet *packet)
{
    struct packet old = *packet;

    packet_set(&old, BTH_GENERATION, packet_get(packet, BTH_GENERATION) - 1);
    deliver(from, &old, &harms[NO_FAULT]);
}

static void carry(const struct unit *from, const struct packet *packet, enum fault fault)
{
    struct harm harm = harms[fault];

    if (fault == FAULT_LOSS || fault == FAULT_HCRC || fault == FAULT_FLOW_SEQUENCE)
        return;
    if (fault == FAULT_DUPLICATE)
        deliver(from, packet, &harm);
    if (fault == FAULT_FLOW_GENERATION)
        deliver_old_generation(from, packet);
    harm.bad_tid = fault_wants_bad_tid(packet);
    if (harm.rhf_errors || harm.error_code)
        deliver_damaged(from, packet, &harm);
    else
        deliver(from, packet, &harm);
    release_held(0, packet_get(packet, LRH_DLID));
}

void fabric_send(const struct context *from, pid_t pid, struct packet *packet)
{
    enum rule rule = egress_check_port(from->unit, packet);

    if (rule != RULES_KEPT) {
        egress_report(rule, pid, packet);
        return;
    }

    enum fault fault = fault_for_packet(packet);
    if (fault == FAULT_FECN || packet_get(packet, PBC_FECN))
        packet_set(packet, BTH_FECN, 1);
    stats.becn_packets += packet_get(packet, BTH_BECN);
    /* The chip writes here; the value is not a true CRC. */
    packet_set(packet, KDETH_HCRC, 0x5a5a ^ packet_get(packet, BTH_PSN));
    pcap_record(packet);
    if (fault == FAULT_REORDER)
        hold_back(from->unit, packet);
    else
        carry(from->unit, packet, fault);
}
