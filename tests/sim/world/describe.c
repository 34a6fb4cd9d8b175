#include "world/describe.h"

#include "ptl_ips/wire.h"

#include <stdarg.h>
#include <stdio.h>

enum { PSN_SHOWN = (1 << 24) - 1 };

static const char *const opcode_names[UINT8_MAX + 1] = {
#define X(name, value) [value] = #name,
    WIRE_OPCODES(X)
#undef X
};

void text_add(struct text *text, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = vsnprintf(text->end, text->limit - text->end, format, args);

    va_end(args);
    text->end += MIN(length, text->limit - text->end - 1);
}

static uint32_t shown(uint32_t psn)
{
    return (psn - WIRE_FIRST_PSN) & PSN_SHOWN;
}

static bool holds(const struct packet *report, uint32_t bit)
{
    return bit < 8 * report->length && report->payload[bit / 8] >> bit % 8 & 1;
}

static void describe_report(struct text *text, const struct packet *report)
{
    uint32_t ack = shown(report->header.word[WORD_ACK]);
    const char *separator = " buffered ";

    text_add(text, " %u", ack);
    if (report->header.opcode == OP_RNR)
        text_add(text, " code %u", report->header.kdeth & BITS_RNR_CODE);
    for (uint32_t bit = 0; bit < 8 * report->length; bit++) {
        if (!holds(report, bit))
            continue;
        if (!bit || !holds(report, bit - 1))
            text_add(text, "%s%u", separator, ack + bit);
        else if (!holds(report, bit + 1))
            text_add(text, "-%u", ack + bit);
        separator = ",";
    }
}

void describe_packet(struct text *text, const struct packet *packet)
{
    const struct hal_header *header = &packet->header;
    uint8_t opcode = header->opcode;

    if (opcode_names[opcode])
        text_add(text, "%c %s", packet->sender, opcode_names[opcode]);
    else
        text_add(text, "%c %#x", packet->sender, opcode);
    if (packet->is_expected) {
        text_add(text, " t%u.%u", packet->flow, header_psn(header) % (1 << HEADER_SEQUENCE_BITS));
        return;
    }
    if (wire_flow(header))
        text_add(text, "/%u", wire_flow(header));
    if (opcode >= OP_OFFER && opcode <= OP_DATA && header->kdeth & BIT_HEAD)
        text_add(text, " head");
    if (opcode_is_sequenced(opcode) || opcode == OP_PROBE)
        text_add(text, " %u%s", shown(header_psn(header)), header_wants_ack(header) ? "!" : "");
    else if (opcode == OP_ACK || opcode == OP_NAK || opcode == OP_RNR)
        describe_report(text, packet);
    else if (opcode == OP_BECN)
        text_add(text, " %u", shown(header_psn(header)));
    else if (opcode == OP_RESUME)
        text_add(text, " %u", header->word[WORD_NEXT]);
    if (opcode == OP_FINISH && header->word[WORD_OUTCOME] != OUTCOME_PLACED)
        text_add(text, header->word[WORD_OUTCOME] == OUTCOME_REVOKED ? " revoked" : " failed");
}
