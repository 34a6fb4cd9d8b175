/* Flows: acknowledging, resending and probing. */
#include "rig.h"

enum { PACKET = 1408 };

static void nak_once__a_gap_draws_one_nak(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER 1");
    rig_transfer(rig, 4 * PACKET);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0; a EAGER 1 lost; a EAGER 2; a EAGER 3; "
                                      "b NAK 1 holds 2-3; a EAGER 1!; b ACK 4");
    rig_assert_delivered(rig);
}

RIG_GROUP("flows", RIG_TEST(nak_once__a_gap_draws_one_nak))
