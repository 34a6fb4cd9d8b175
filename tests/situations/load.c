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

enum { PAGE = 4 * KIB, MOST_AT_ONCE = 1024 };

/* With a @selector of 0 the receives take whatever is oldest. */
static void receive_pages(struct rank *rank, int first, int count, uint64_t selector)
{
    static char pages[MOST_AT_ONCE][PAGE];
    psm2_mq_req_t reqs[MOST_AT_ONCE];
    psm2_mq_status_t status;

    for (int i = 0; i < count; i++)
        OK(psm2_mq_irecv(rank->mq, first + i, selector, 0, pages[i], PAGE, NULL, &reqs[i]));
    for (int i = 0; i < count; i++) {
        OK(psm2_mq_wait(&reqs[i], &status));
        OK(status.error_code);
        EQUAL(status.msg_tag, first + i);
        pattern_check(pages[i], PAGE, first + i);
    }
}

/* The sender blocks on each message, and then closes at once. */
static void flood(struct rank *rank, int count, int at_once, int64_t limit)
{
    char page[PAGE];

    if (rank->index == 1) {
        for (int i = 0; i < count; i++) {
            pattern_fill(page, PAGE, i);
            OK(psm2_mq_send(rank->mq, rank->peers[0], 0, i, page, PAGE));
        }
        OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 0));
        rank->ep = NULL;
        return;
    }
    receive_pages(rank, count - 1, 1, UINT64_MAX);
    for (int i = 0; i < count - 1; i += at_once)
        receive_pages(rank, i, i + at_once < count ? at_once : count - 1 - i, 0);
    check_memory("the receiver's peak", proc_bytes("/proc/self/status", "VmHWM:"), limit);
}

CASE(load_of_a_flood_stays_with_its_sender, 2, BARE)
{
    set("PSM2_UNEXPECTED_MB", "4");
    join(rank);
    flood(rank, 64 * MIB / PAGE, 1, 32 * MIB);
    OK(psm2_finalize());
}

/* Taking what was kept back lasts longer than the sender's timeout, but never stops. */
CASE(load_that_is_being_taken_prolongs_a_close, 2, BARE)
{
    enum { PAGES = 40 };
    char page[PAGE];

    set("PSM2_UNEXPECTED_MB", "0");
    join(rank);
    for (int i = 0; rank->index == 1 && i < PAGES; i++) {
        pattern_fill(page, PAGE, i);
        OK(psm2_mq_send(rank->mq, rank->peers[0], 0, i, page, PAGE));
        linger(rank);
    }
    barrier(rank);
    for (int i = 0; rank->index == 0 && i < PAGES; i++) {
        pause_for(25 * MILLISECOND);
        receive_pages(rank, PAGES - 1 - i, 1, UINT64_MAX);
    }
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 700 * MILLISECOND));
    rank->ep = NULL;
    OK(psm2_finalize());
}

CASE(load_of_two_gibibytes_unasked_for, 2, LONG)
{
    flood(rank, 2 * (1024 * MIB / PAGE), MOST_AT_ONCE, 512 * MIB);
}
