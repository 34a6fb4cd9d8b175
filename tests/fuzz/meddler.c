/* What the input does to packets. */
#include "stage.h"

#include <stdlib.h>

enum { FIRST_OPCODE = HAL_OPCODE_MORE, OPCODES = 33, MOST_SKIPPED = 4 };

static uint8_t opcode_of(const struct step *step)
{
    return FIRST_OPCODE + step->what % OPCODES;
}

void meddler_plot(struct stage *stage, const struct step *step,
                  struct packet *(*apply)(struct packet *packet, const struct step *step))
{
    if (stage->plot_count == STAGE_MAX_PLOTS)
        return;
    stage->plots[stage->plot_count] = (struct plot){ *step, apply };
    stage->plots[stage->plot_count++].step.side %= MOST_SKIPPED;
}

static struct packet *apply_plots(struct stage *stage, struct packet *packet)
{
    uint8_t opcode = packet->header.opcode;
    unsigned kept = 0;

    for (struct plot *plot = stage->plots; plot < stage->plots + stage->plot_count; plot++) {
        if (packet && opcode == opcode_of(&plot->step) && !plot->step.side--)
            packet = plot->apply(packet, &plot->step);
        else
            stage->plots[kept++] = *plot;
    }
    stage->plot_count = kept;
    return packet;
}

void meddler_link(struct world *world, struct packet *packet, uint64_t delay)
{
    struct stage *stage = container_of(world, struct stage, world);
    struct packet **last = &stage->last[packet->header.opcode];

    free(*last);
    *last = packet_copy(packet);
    packet = apply_plots(stage, packet);
    if (packet && !(stage->cut_rails >> rail_of_locator(packet->from) & 1))
        world_carry(world, packet, delay);
    else
        free(packet);
}

void act_replay(struct stage *stage, const struct step *step)
{
    const struct packet *last = stage->last[opcode_of(step)];

    if (last)
        meddler_link(&stage->world, packet_copy(last), 0);
}

static struct packet *mishandle(struct packet *packet, const struct step *step)
{
    static const uint8_t statuses[] = { HAL_DAMAGED, HAL_BAD_HEADER, HAL_PAYLOAD_LOST,
                                        HAL_BAD_TID };
    unsigned how = step->how % 8;

    if (how < ARRAY_SIZE(statuses)) {
        packet->status = statuses[how];
    } else if (how == ARRAY_SIZE(statuses)) {
        packet->congested = true;
    } else {
        free(packet);
        return NULL;
    }
    return packet;
}

void act_mishandle(struct stage *stage, const struct step *step)
{
    meddler_plot(stage, step, mishandle);
}

/* Small steps from the true value find the edges of checks. */
void meddler_edit_word(void *words, size_t count, const struct step *step)
{
    uint8_t *at = (uint8_t *)words + (step->how / 4 % count) * sizeof(uint32_t);
    uint32_t word;

    memcpy(&word, at, sizeof(word));
    switch (step->how % 4) {
    case 0:
        word += (int8_t)step->value;
        break;
    case 1:
        word ^= 1U << step->value % 32;
        break;
    case 2:
        word += step->value;
        break;
    default:
        word = step->value;
    }
    memcpy(at, &word, sizeof(word));
}

static struct packet *edit_header(struct packet *packet, const struct step *step)
{
    meddler_edit_word(&packet->header, sizeof(packet->header) / sizeof(uint32_t), step);
    return packet;
}

void act_edit_header(struct stage *stage, const struct step *step)
{
    meddler_plot(stage, step, edit_header);
}

static struct packet *edit_payload(struct packet *packet, const struct step *step)
{
    if (packet->length)
        meddler_edit_word(packet->payload, packet->length / sizeof(uint32_t), step);
    return packet;
}

void act_edit_payload(struct stage *stage, const struct step *step)
{
    meddler_plot(stage, step, edit_payload);
}

static struct packet *resize(struct packet *packet, const struct step *step)
{
    uint32_t length = step->value % (16 * KIB) >> step->how % 16 & ~3U;
    struct packet *resized = packet_create(length);

    memset(resized->payload, (int)(step->value >> 24), length);
    memcpy(resized, packet, offsetof(struct packet, payload) + MIN(length, packet->length));
    resized->length = length;
    free(packet);
    return resized;
}

void act_resize(struct stage *stage, const struct step *step)
{
    meddler_plot(stage, step, resize);
}
