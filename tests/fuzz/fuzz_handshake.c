/* Fuzzes the handshake, and then the use of whatever parameters it agreed.
 *
 * The meddler may hold the job key, and then proves what it forges.  Or the nodes have different
 * keys and it has neither, and then no connection may ever come up.  The same holds of key files,
 * whose secret it never has. */
#include "stage.h"

#include "base/proof.h"
#include "ptl_ips/wire.h"

static const uint8_t secrets[2][32] = { "one secret", "another" };
static uuid_t meddlers_key;

static struct packet *forge(struct packet *packet, const struct step *step)
{
    struct wire_hello hello;

    if (packet->length < sizeof(hello))
        return packet;
    memcpy(&hello, packet->payload, sizeof(hello));
    meddler_edit_word(&hello, offsetof(struct wire_hello, proof) / sizeof(uint32_t), step);
    hello.proof = proof_of(meddlers_key, &hello, offsetof(struct wire_hello, proof));
    packet->header.opcode = hello.step;
    memcpy(packet->payload, &hello, sizeof(hello));
    return packet;
}

static void act_forge(struct stage *stage, const struct step *step)
{
    struct step on_a_hello = *step;

    on_a_hello.what = OP_CONNECT + step->what % 4;
    meddler_plot(stage, &on_a_hello, forge);
}

static void check_no_stranger_connected(struct stage *stage)
{
    for (unsigned side = 0; side < 2; side++) {
        if (ips_counters(stage->nodes[side].ips)->connects)
            world_fail("a node connected without its job key");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static action_fn *const actions[] = {
        act_connect,     act_wait,         act_forge,        act_mishandle,
        act_edit_header, act_edit_payload, act_resize,       act_replay,
        act_disconnect,  act_restart,      act_close,        act_starve,
        act_send,        act_receive,      act_upset_device, act_narrow_path,
    };
    struct stage *stage = stage_prepare(&input, &size);
    bool are_strangers = stage->spare_bits % 4 == 3;

    memcpy(meddlers_key, stage->specs[0].job_key, sizeof(meddlers_key));
    if (are_strangers) {
        stage->specs[0].job_key[0]++;
        stage->specs[1].job_key[1]++;
    }
    if (stage->spare_bits / 4 % 4 == 3) {
        stage->specs[0].secret = secrets[0];
        stage->specs[1].secret = secrets[stage->spare_bits / 16 % 2];
        are_strangers |= stage->specs[0].secret != stage->specs[1].secret;
    }
    stage_open(stage);
    stage_play(stage, actions, ARRAY_SIZE(actions), input, size);
    if (are_strangers)
        check_no_stranger_connected(stage);
    stage_close(stage);
    return 0;
}
