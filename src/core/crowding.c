#include "core/crowding.h"

#define TICK_JITTER (60 * MICROSECOND)
#define LEAST_TICK (16 * TICK_JITTER) /* or most times would be near one */
#define FIRST_SPELL (2 * MILLISECOND)
#define LEAST_SPELL (16 * MILLISECOND) /* a shorter one may be chance, and is not taken */
#define LONGEST_SPELL (128 * MILLISECOND)
#define CALM_TIME (2 * LONGEST_SPELL) /* a scheduler ignores a napper's yields for a while */

/* The ticks' phase is not known, so this return is compared with the last. */
void crowding_note_long_yield(struct crowding *crowding, uint64_t now, uint64_t tick)
{
    bool is_on_tick =
        tick >= LEAST_TICK && (now - crowding->returned_at + TICK_JITTER) % tick < 2 * TICK_JITTER;

    if (now > crowding->until + CALM_TIME)
        crowding->spell = 0;
    else if (is_on_tick)
        crowding->spell = MIN(MAX(2 * crowding->spell, FIRST_SPELL), LONGEST_SPELL);
    else
        crowding->spell /= 4;
    crowding->returned_at = now;
    crowding->until = now + (crowding->spell >= LEAST_SPELL ? crowding->spell : 0);
}

/* No poll takes longer by napping than it would by yielding. */
uint64_t crowding_nap(const struct crowding *crowding, uint64_t now)
{
    return now < crowding->until ? MIN(crowding->until - now, LONG_YIELD) : 0;
}
