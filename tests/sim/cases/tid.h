/* What the cases about TID flows share. */
#pragma once

#include "rig.h"

/* Each page takes one packet. */
enum { REGION = 4 * HAL_PAGE };

static inline struct rig *tid_rig(void **state)
{
    struct rig *rig = *state;
    struct personality adapter = personality_tids();

    adapter.caps.mtu = adapter.caps.short_mtu = HAL_PAGE;
    adapter.caps.grant_size = REGION;
    rig_use(rig, adapter);
    rig->specs[A].config.network_eager_limit = HAL_PAGE;
    return rig;
}

static inline uint32_t regions_open_at_b(const struct rig *rig)
{
    return rig->nodes[B].devices[0]->regions->open;
}

/* Runs until @count packets in all have fitted @pattern. */
static inline void run_until_sent(struct rig *rig, const char *pattern, unsigned count)
{
    uint64_t deadline = rig->world.now + 10 * SECOND;

    while (rig_count(rig, pattern) < count)
        assert_true(world_step(&rig->world, deadline));
}

/* What is left of the log from the first of @words. */
static inline const char *log_from(struct rig *rig, const char *words)
{
    const char *log = rig_log(rig), *found = strstr(log, words);

    return found ? found : log;
}
