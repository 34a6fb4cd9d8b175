/* Load, with nothing tuned. Rank 0 receives. The API suite has the largest message: size_largest.
 */
#include <stdlib.h>

#include "support.h"

struct slot {
    psm2_mq_req_t req;
    uint64_t value;
};

static void post_number(struct rank *rank, struct slot *slot, uint64_t number)
{
    OK(psm2_mq_irecv(rank->mq, number, UINT64_MAX, 0, &slot->value, sizeof(slot->value), NULL,
                     &slot->req));
}

static void finish_number(struct slot *slot, uint64_t number)
{
    psm2_mq_status_t status;

    OK(psm2_mq_wait(&slot->req, &status));
    OK(status.error_code);
    EQUAL(slot->value, ~number);
}

static void send_number(struct rank *rank, uint64_t number)
{
    const uint64_t value = ~number;

    OK(psm2_mq_send(rank->mq, rank->peers[0], 0, number, &value, sizeof(value)));
}

/* These two return the receiver's CPU time for each message, in nanoseconds. */
static double match_posted_in_reverse(struct rank *rank, struct slot *slots, int depth)
{
    for (int i = 0; rank->index == 0 && i < depth; i++)
        post_number(rank, &slots[i], i);
    barrier_away(rank);
    const int64_t start = read_clock(CLOCK_PROCESS_CPUTIME_ID);

    for (int i = depth; i-- > 0;) {
        if (rank->index == 0)
            finish_number(&slots[i], i);
        else
            send_number(rank, i);
    }
    return (double)(read_clock(CLOCK_PROCESS_CPUTIME_ID) - start) / depth;
}

static double match_waiting_in_reverse(struct rank *rank, struct slot *slots, int depth)
{
    for (int i = 0; rank->index == 1 && i <= depth; i++)
        send_number(rank, i);
    if (rank->index == 0) {
        post_number(rank, slots, depth);
        finish_number(slots, depth);
    }
    const int64_t start = read_clock(CLOCK_PROCESS_CPUTIME_ID);

    for (int i = depth; rank->index == 0 && i-- > 0;) {
        post_number(rank, slots, i);
        finish_number(slots, i);
    }
    const int64_t time = read_clock(CLOCK_PROCESS_CPUTIME_ID) - start;

    barrier_away(rank);
    return (double)time / depth;
}

CASE(load_of_two_million_receives, 2, LONG)
{
    enum { RECEIVES = 2 * MIB };
    struct slot *slots = calloc(RECEIVES, sizeof(*slots));

    CHECK(slots);
    match_posted_in_reverse(rank, slots, RECEIVES);
    free(slots);
}

/* A list that was scanned would cost ten times as much at the greater depth. */
static void compare_depths(struct rank *rank,
                           double (*match)(struct rank *rank, struct slot *slots, int depth))
{
    static const int depths[] = { 20000, 200000 };
    struct slot *slots = calloc(depths[1], sizeof(*slots));
    double least[] = { 1e9, 1e9 };

    CHECK(slots);
    for (int round = 0; round < 6; round++) {
        const double cost = match(rank, slots, depths[round / 3]);

        if (cost < least[round / 3])
            least[round / 3] = cost;
    }
    free(slots);
    if (rank->index)
        return;
    figure("%.0f ns a message at depth 20,000, and %.0f at 200,000: %.2f times", least[0], least[1],
           least[1] / least[0]);
    CHECK(least[1] < 8 * least[0]);
}

CASE(load_of_deep_receives_matches_quickly, 2, 0)
{
    compare_depths(rank, match_posted_in_reverse);
}

CASE(load_of_deep_messages_matches_quickly, 2, 0)
{
    compare_depths(rank, match_waiting_in_reverse);
}
