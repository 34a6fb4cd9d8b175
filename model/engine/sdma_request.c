#include "sdma_request.h"
#include "base.h"
#include "channel.h"
#include "options.h"

enum { LARGE_TID = 128 * 1024, UNSUPPRESSED_PAYLOAD = 32 };

static unsigned tid_bytes(const struct sdma_request *request, const struct split *split)
{
    return tidinfo_pages(request->tidinfos[split->tidinfo]) * PAGE;
}

static enum rule size_first(const struct sdma_request *request, struct split *split, size_t *length)
{
    const struct packet *template = &request->template;
    size_t stated = 4 * (size_t)packet_get(template, LRH_DWORDS) - HEADER_BYTES - ICRC_BYTES;

    *length = request->length < 4 ? request->length : stated;
    if (*length > request->info.fragsize)
        return RULE_SDMA_FIRST_PAYLOAD;
    if (*length > request->length || (request->length && !*length))
        return RULE_SDMA_DATA_SHORT;
    if (!request->expected)
        return RULES_KEPT;
    if (packet_get(template, KDETH_TID_PAIR) != tidinfo_pair(request->tidinfos[0]) ||
        packet_get(template, KDETH_TID_CONTROL) != tidinfo_control(request->tidinfos[0]))
        return RULE_SDMA_TID_TEMPLATE;
    split->tid_offset = packet_tid_offset(template);
    return split->tid_offset + *length > tid_bytes(request, split) ? RULE_SDMA_TID_OVERRUN
                                                                   : RULES_KEPT;
}

static enum rule size_later(const struct sdma_request *request, struct split *split, size_t *length)
{
    *length = smaller(request->length - split->sent, request->info.fragsize);
    if (!*length)
        return RULE_SDMA_DATA_SHORT;
    if (!request->expected)
        return RULES_KEPT;
    if (split->tid_offset == tid_bytes(request, split)) {
        split->tid_offset = 0;
        if (++split->tidinfo == request->tidinfo_count || !tid_bytes(request, split))
            return RULE_SDMA_TID_LIST;
    }
    *length = smaller(*length, tid_bytes(request, split) - split->tid_offset);
    return RULES_KEPT;
}

static void aim_at_tid(const struct sdma_request *request, struct split *split,
                       struct packet *packet)
{
    uint32_t tidinfo = request->tidinfos[split->tidinfo];

    packet_set(packet, KDETH_TID_PAIR, tidinfo_pair(tidinfo));
    packet_set(packet, KDETH_TID_CONTROL, tidinfo_control(tidinfo));
    packet_set(packet, KDETH_LARGE_OFFSET, tid_bytes(request, split) >= LARGE_TID);
    packet_set(packet, KDETH_OFFSET, split->tid_offset / packet_offset_unit(packet));
    split->misaligned |= split->tid_offset % packet_offset_unit(packet) != 0;
}

static void rewrite_later(const struct sdma_request *request, struct split *split,
                          struct packet *packet)
{
    bool last = split->packets + 1 == request->info.npkts;
    struct field psn = options.flags & HFI1_CAP_EXTENDED_PSN ? BTH_PSN : BTH_SHORT_PSN;

    if (request->expected && !(options.flags & HFI1_CAP_SDMA_AHG))
        psn = BTH_SEQUENCE;
    packet_set(packet, psn, packet_get(packet, psn) + split->packets);
    packet_set(packet, BTH_ACK, last);
    packet_set(packet, KDETH_LAST_WORD, packet_get(packet, KDETH_LAST_WORD) + split->sent);
    if (!request->expected)
        return;
    aim_at_tid(request, split, packet);
    if (last || (options.driver_minor >= 3 && packet->length <= UNSUPPRESSED_PAYLOAD))
        packet_set(packet, KDETH_SUPPRESS, 0);
}

enum rule sdma_split_next(const struct sdma_request *request, struct split *split,
                          struct packet *packet)
{
    size_t length;
    enum rule rule =
        split->packets ? size_later(request, split, &length) : size_first(request, split, &length);

    if (rule != RULES_KEPT)
        return rule;
    *packet = request->template;
    packet->payload = request->data + split->sent;
    packet->length = round_up(length, 4);
    packet_set(packet, LRH_DWORDS, (HEADER_BYTES + packet->length + ICRC_BYTES) / 4);
    packet_set(packet, PBC_DWORDS, (PBC_BYTES + HEADER_BYTES + packet->length) / 4);
    if (split->packets)
        rewrite_later(request, split, packet);
    split->packets++;
    split->sent += length;
    split->tid_offset += length;
    return RULES_KEPT;
}
