#include "egress.h"

enum { FIRST_USER_OPCODE = 0xc0 };

static enum rule check_lane_and_kind(const struct packet *packet)
{
    unsigned sc = packet_get(packet, PBC_SC4) << 4 | packet_get(packet, LRH_SC);
    unsigned vl = packet_get(packet, PBC_VL);

    if (packet_get(packet, LRH_NEXT) != NEXT_IS_BTH)
        return RULE_SEND_NEXT_HEADER;
    if (packet_get(packet, BTH_OPCODE) < FIRST_USER_OPCODE)
        return RULE_SEND_OPCODE;
    return vl >= DATA_LANES || vl != port_sc_to_vl(sc) ? RULE_SEND_VL : RULES_KEPT;
}

static enum rule check_source_and_size(const struct unit *unit, const struct packet *packet)
{
    if (!unit_owns_lid(unit, packet_get(packet, LRH_SLID)))
        return RULE_SEND_SLID;
    return packet->length > options.mtu ? RULE_SEND_TOO_LONG : RULES_KEPT;
}

static enum rule check_pbc(const struct packet *packet)
{
    if (packet_get(packet, PBC_BYPASS))
        return RULE_PIO_BYPASS;
    if (packet_get(packet, PBC_BAD_ICRC) || packet_get(packet, PBC_BAD_END))
        return RULE_PIO_TEST_BITS;
    if (packet_get(packet, PBC_PACING) && !(options.flags & HFI1_CAP_STATIC_RATE_CTRL))
        return RULE_PIO_PACING;
    if (packet_get(packet, PBC_DWORDS) != packet_get(packet, LRH_DWORDS) + 1)
        return RULE_PIO_LENGTHS;
    return RULES_KEPT;
}

static enum rule check_keys(const struct context *context, const struct packet *packet)
{
    if (packet_get(packet, BTH_QP) != KDETH_QP)
        return RULE_PIO_NOT_KDETH;
    if (options.flags & HFI1_CAP_PKEY_CHECK && !context->pkey)
        return RULE_PIO_PKEY_UNSET;
    if (context->pkey && packet_get(packet, BTH_PKEY) != context->pkey)
        return RULE_PIO_PKEY;
    return packet_get(packet, KDETH_JOB_KEY) != context->job_key ? RULE_PIO_JOB_KEY : RULES_KEPT;
}

enum rule egress_check_pio(const struct context *context, const struct packet *packet)
{
    if (options.flags & HFI1_CAP_NO_INTEGRITY)
        return RULES_KEPT;

    enum rule rule = check_pbc(packet);
    if (rule == RULES_KEPT)
        rule = check_lane_and_kind(packet);
    if (rule == RULES_KEPT)
        rule = check_keys(context, packet);
    return rule == RULES_KEPT ? check_source_and_size(context->unit, packet) : rule;
}

enum rule egress_check_template(const struct packet *packet)
{
    enum rule rule = check_lane_and_kind(packet);

    return rule == RULES_KEPT && !port_has_pkey(packet_get(packet, BTH_PKEY)) ? RULE_SDMA_PKEY
                                                                              : rule;
}

enum rule egress_check_port(const struct unit *unit, const struct packet *packet)
{
    return packet_get(packet, PBC_HCRC) ? RULE_SEND_HCRC : check_source_and_size(unit, packet);
}

int egress_report(enum rule rule, pid_t pid, const struct packet *packet)
{
    return rule_broken(
        rule, pid,
        "PBC %#x, SC %u, DLID %#x, SLID %#x, %u dwords, opcode %#x, P_Key %#x, KDETH %#x, key %#x",
        field_word(packet, PBC_DWORDS),
        packet_get(packet, PBC_SC4) << 4 | packet_get(packet, LRH_SC), packet_get(packet, LRH_DLID),
        packet_get(packet, LRH_SLID), packet_get(packet, LRH_DWORDS),
        packet_get(packet, BTH_OPCODE), packet_get(packet, BTH_PKEY),
        field_word(packet, KDETH_OFFSET), packet_get(packet, KDETH_JOB_KEY));
}
