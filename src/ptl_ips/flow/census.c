#include "ptl_ips/flow/census.h"

#include "base/timer.h"

#include <string.h>

enum { EPOCHS = 255, LIGHT_RATIO = 3 };

#define EPOCH (100 * MILLISECOND)

static uint64_t bytes_of_each(const struct census_group *group)
{
    return group->senders ? group->bytes / group->senders : 0;
}

/* Senders that are far below the greatest are left out.  They mostly want no more, and the others
 * would leave the link idle to come down to them. */
static uint64_t mean_bytes(const struct census *census)
{
    uint64_t greatest = 0, bytes = 0, senders = 0;

    for (unsigned i = 0; i < CENSUS_GROUPS; i++)
        greatest = MAX(greatest, bytes_of_each(&census->groups[i]));
    for (unsigned i = 0; i < CENSUS_GROUPS; i++) {
        if (LIGHT_RATIO * bytes_of_each(&census->groups[i]) > greatest) {
            bytes += census->groups[i].bytes;
            senders += census->groups[i].senders;
        }
    }
    return senders ? bytes / senders : 0;
}

static NOINLINE void begin_epoch(struct census *census, uint64_t now)
{
    bool is_recent = now < census->epoch_end + EPOCH;

    census->senders[1] = is_recent ? census->senders[0] : 0;
    census->senders[0] = 0;
    census->mean_rate =
        is_recent ? mean_bytes(census) * 1000 / ((now + EPOCH - census->epoch_end) / MILLISECOND)
                  : 0;
    memset(census->groups, 0, sizeof(census->groups));
    census->epoch = census->epoch % EPOCHS + 1;
    census->epoch_end = now + EPOCH;
}

void census_count_sender(struct census *census, uint32_t conn, uint8_t *last_epoch, uint64_t now)
{
    if (unlikely(now >= census->epoch_end))
        begin_epoch(census, now);
    if (likely(*last_epoch == census->epoch))
        return;
    *last_epoch = census->epoch;
    census->senders[0]++;
    census->groups[conn % CENSUS_GROUPS].senders++;
}

bool census_has_counted(const struct census *census, uint8_t last_epoch, uint64_t now)
{
    return last_epoch && now < census->epoch_end + EPOCH &&
           (last_epoch == census->epoch || last_epoch % EPOCHS + 1 == census->epoch);
}

uint32_t census_rate_code(const struct census *census)
{
    uint64_t rate = census->mean_rate;

    if (rate < 64)
        return 0;
    unsigned exponent = 58 - __builtin_clzll(rate);

    return exponent << 5 | (rate >> exponent & 31);
}

float census_rate_of(uint32_t code)
{
    return code ? (32.5F + (float)(code & 31)) * (float)(UINT64_C(1) << (code >> 5 & 63)) : 0;
}
