/* Fuzzes the receive path of a connection that is up. */
#include "stage.h"

#include "ptl_ips/wire.h"

/* Surveys and pieces come only of traffic that meets a fault, and after a wait. */
static void act_suffer_path(struct stage *stage, const struct step *step)
{
    struct step transfer = { .side = step->side, .value = step->value % (16 * KIB) };

    if (step->how % 2)
        act_narrow_path(stage, step);
    else
        act_cut_rails(stage, step);
    act_transfer(stage, &transfer);
    stage_run(stage, 600 * MILLISECOND);
}

static void act_edit_in_survey(struct stage *stage, const struct step *step)
{
    static const uint8_t opcodes[] = { OP_PIECE, OP_PIECE, OP_PATH_PROBE, OP_PATH_REPLY };
    static action_fn *const edits[] = { act_edit_header, act_edit_payload, act_resize };
    struct step edit = *step;

    edit.what = opcodes[step->what % ARRAY_SIZE(opcodes)];
    edits[step->what / ARRAY_SIZE(opcodes) % ARRAY_SIZE(edits)](stage, &edit);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static action_fn *const actions[] = {
        act_transfer,     act_send,         act_receive,        act_wait,   act_mishandle,
        act_edit_header,  act_edit_payload, act_resize,         act_replay, act_starve,
        act_upset_device, act_disconnect,   act_connect,        act_close,  act_edit_header,
        act_transfer,     act_suffer_path,  act_edit_in_survey,
    };
    struct stage *stage = stage_prepare(&input, &size);

    stage_open(stage);
    act_connect(stage, &(struct step){ 0 });
    stage_run(stage, MILLISECOND);
    if (stage_peer(stage, 1)->state != PEER_UP)
        world_fail("the nodes did not connect");
    stage_play(stage, actions, ARRAY_SIZE(actions), input, size);
    stage_close(stage);
    return 0;
}
