#include "ptl_ips/flow/budget.h"

#include "base/timer.h"

#include <stdlib.h>
#include <string.h>

enum {
    FEW_SENDERS = 8,
    GOOD_SHARE = 32 * KIB,
    LARGEST_GRANT = 256 * KIB,
    GRANTS_PER_OLDEST = 4,
};

/* So that a sender that has stopped holds up no other.  One that only waits for a CPU still uses
 * its grant, which would overflow the queue if that room had been granted again. */
#define GRANT_LIFE (500 * MILLISECOND)

uint32_t budget_share(uint32_t queue_kib, uint32_t senders, uint32_t fragment)
{
    uint32_t share = queue_kib * KIB / MAX(senders, 1);

    if (senders <= 1)
        return MAX(share, 2 * fragment);
    return share >= (senders <= FEW_SENDERS ? 2 * fragment : MAX(GOOD_SHARE, 2 * fragment)) ? share
                                                                                            : 0;
}

void budget_fini(struct budget *budget)
{
    free(budget->waiting);
}

static struct budget_claim *find_claim(struct budget_claim *claims, uint32_t count, uint32_t conn,
                                       unsigned flow)
{
    for (uint32_t i = 0; i < count; i++) {
        if (claims[i].conn == conn && claims[i].flow == flow)
            return &claims[i];
    }
    return NULL;
}

static void end_grant(struct budget *budget, struct budget_claim *grant)
{
    *grant = budget->grants[--budget->grant_count];
}

static bool make_room_to_wait(struct budget *budget)
{
    if (budget->waiting_count < budget->waiting_room)
        return true;
    if (budget->waiting_count == BUDGET_MOST_WAITING)
        return false;
    uint32_t room = MAX(2 * budget->waiting_room, BUDGET_SLOTS);
    struct budget_claim *waiting = malloc(room * sizeof(*waiting));

    if (!waiting)
        return false;
    if (budget->waiting_count)
        memcpy(waiting, budget->waiting, budget->waiting_count * sizeof(*waiting));
    free(budget->waiting);
    budget->waiting = waiting;
    budget->waiting_room = room;
    return true;
}

void budget_ask(struct budget *budget, struct budget_claim ask)
{
    if (budget_granted(budget, ask.conn, ask.flow, ask.from))
        return;
    struct budget_claim *known =
        find_claim(budget->waiting, budget->waiting_count, ask.conn, ask.flow);

    if (known)
        *known = ask;
    else if (make_room_to_wait(budget))
        budget->waiting[budget->waiting_count++] = ask;
}

uint32_t budget_granted(struct budget *budget, uint32_t conn, unsigned flow, uint32_t seen)
{
    struct budget_claim *grant = find_claim(budget->grants, budget->grant_count, conn, flow);

    if (!grant)
        return 0;
    if (seen - grant->from < grant->packets)
        return grant->packets - (seen - grant->from);
    end_grant(budget, grant);
    return 0;
}

void budget_forget(struct budget *budget, uint32_t conn)
{
    for (unsigned i = budget->grant_count; i--;) {
        if (budget->grants[i].conn == conn)
            end_grant(budget, &budget->grants[i]);
    }
}

static uint64_t bytes_of(const struct budget_claim *claim)
{
    return (uint64_t)claim->packets * claim->fragment;
}

/* Returns the bytes of those that are left. */
static uint64_t expire_grants(struct budget *budget, uint64_t now)
{
    uint64_t bytes = 0;

    for (unsigned i = budget->grant_count; i--;) {
        if (now >= budget->grants[i].since + GRANT_LIFE)
            end_grant(budget, &budget->grants[i]);
        else
            bytes += bytes_of(&budget->grants[i]);
    }
    return bytes;
}

static struct budget_claim *choose_ask(const struct budget *budget)
{
    struct budget_claim *best = budget->waiting;

    for (uint32_t i = 1; i < budget->waiting_count && budget->grants_made % GRANTS_PER_OLDEST;
         i++) {
        if (bytes_of(&budget->waiting[i]) < bytes_of(best))
            best = &budget->waiting[i];
    }
    return best;
}

const struct budget_claim *budget_next_grant(struct budget *budget, uint64_t now)
{
    uint64_t queue = (uint64_t)budget->queue_kib * KIB, granted = expire_grants(budget, now);

    if (!budget->waiting_count || budget->grant_count == BUDGET_SLOTS)
        return NULL;
    struct budget_claim *ask = choose_ask(budget), grant = *ask;

    grant.packets = MIN(grant.packets, MAX(MIN(queue / 4, LARGEST_GRANT) / grant.fragment, 1));
    grant.since = now;
    if (granted && granted + bytes_of(&grant) > queue)
        return NULL;
    budget->waiting_count--;
    memmove(ask, ask + 1, (budget->waiting + budget->waiting_count - ask) * sizeof(*ask));
    budget->grants_made++;
    budget->grants[budget->grant_count] = grant;
    return &budget->grants[budget->grant_count++];
}

uint64_t budget_deadline(const struct budget *budget)
{
    uint64_t due = NEVER;

    for (unsigned i = 0; budget->waiting_count && i < budget->grant_count; i++)
        due = MIN(due, budget->grants[i].since + GRANT_LIFE);
    return due;
}
