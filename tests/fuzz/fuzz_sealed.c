/* Fuzzes the sealed path.  The nodes have a key and the meddler has none, so whatever it does to a
 * connection, that must stand, and every message that arrives must be right. */
#include "stage.h"

#include "crypto/keyring.h"
#include "ptl_ips/wire.h"
#include "world/pattern.h"

#include <stdlib.h>

enum { OPCODES = 32 };

static const uint8_t secret[SECRET_BYTES] = "the secret of both nodes";

static void check_completed(struct node *node)
{
    struct request *request;

    while ((request = node_take_completion(node))) {
        const struct ptl_msg *msg = &request->msg;

        if (!msg->is_send && !msg->status && msg->length &&
            memcmp(msg->buffer, pattern_for(0), msg->length) != 0)
            world_fail("a message has wrong data");
        free(msg->context);
        mq_free_request(request);
    }
}

static struct packet *reflect(struct packet *packet, const struct step *step)
{
    uint64_t from = packet->from;

    packet->from = packet->to;
    packet->to = from;
    if (step->how % 2)
        packet->header.word[WORD_CONN] = packet->header.sender;
    packet->status = step->how / 2 % 2 ? HAL_BOUNCED : HAL_RECEIVED;
    return packet;
}

static void act_reflect(struct stage *stage, const struct step *step)
{
    meddler_plot(stage, step, reflect);
}

/* Three times in four, on the opcode that nearly every packet has. */
static void act_meddle(struct stage *stage, const struct step *step)
{
    static action_fn *const tricks[] = { act_mishandle, act_edit_header, act_edit_payload,
                                         act_resize,    act_replay,      act_reflect };
    struct step aimed = *step;

    aimed.what = step->what % 4 ? OP_SEALED % OPCODES : step->what / 4;
    tricks[step->action / 8 % ARRAY_SIZE(tricks)](stage, &aimed);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static action_fn *const actions[] = { act_transfer, act_wait,   act_meddle, act_meddle,
                                          act_transfer, act_starve, act_meddle, act_meddle };
    struct stage *stage = stage_prepare(&input, &size);

    for (unsigned side = 0; side < 2; side++) {
        stage->specs[side].secret = secret;
        stage->specs[side].config.peer_timeout_s = 0;
    }
    stage_open(stage);
    stage->nodes[0].after_pass = stage->nodes[1].after_pass = check_completed;
    act_connect(stage, &(struct step){ 0 });
    stage_run(stage, MILLISECOND);
    stage_play(stage, actions, ARRAY_SIZE(actions), input, size);
    for (unsigned side = 0; side < 2; side++) {
        const struct ips_counters *counters = ips_counters(stage->nodes[side].ips);

        if (counters->connects != 1 || counters->disconnects)
            world_fail("the meddler has ended a connection, or made one");
    }
    stage_close(stage);
    return 0;
}
