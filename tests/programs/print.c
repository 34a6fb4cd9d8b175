/* A program in words. */
#include <stdio.h>

#include "program.h"

static const char *const action_names[] = {
    [OPEN] = "open",
    [CONNECT] = "connect to",
    [DISCONNECT] = "disconnect from",
    [FORCE_DISCONNECT] = "disconnect by force from",
    [CLOSE] = "close",
    [FORCE_CLOSE] = "close by force",
    [FINALIZE] = "finalize",
    [EXIT] = "exit",
    [AWAIT_OUTSIDE] = "stay outside the library",
    [AWAIT_POLLING] = "poll",
    [AWAIT_PROBING] = "probe in vain for",
    [COMPUTE] = "compute",
    [POLL] = "poll",
    [SEND] = "send",
    [REAP_EAGER] = "wait for the eager ones of",
    [REAP_SENDS] = "wait for",
    [TEST_SENDS] = "test",
    [EXPECT_HELD] = "expect flow control to hold",
    [START_RECEIVES] = "start",
    [REAP_RECEIVES] = "wait for",
    [RECEIVE] = "start and wait for",
    [EXPECT_EMPTY] = "expect nothing more of group",
};

static void print_endpoint(int endpoint)
{
    if (endpoint == ANY_SOURCE)
        printf(" any source");
    else
        printf(" endpoint %d of rank %d", endpoint, program.owners[endpoint]);
}

static void print_await(const struct step *step)
{
    printf(", until");
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (step->until[rank])
            printf(" %d.%d", rank, step->until[rank] - 1);
    }
}

static void print_messages(struct range range)
{
    const struct message *first = &program.messages[range.first];
    int blocking = 0, rendezvous = 0;
    long bytes = 0;

    for (int i = range.first; i < range.end; i++) {
        blocking += program.messages[i].is_blocking;
        rendezvous += needs_receive(&program.messages[i]);
        bytes += program.messages[i].length;
    }
    printf(" %smessages %d-%d to", first->is_abandoned ? "abandoned " : "", range.first,
           range.end - 1);
    print_endpoint(first->to);
    printf(": group %d, %ld B, %d blocking, %d rendezvous", first->group, bytes, blocking,
           rendezvous);
}

static void print_receives(struct range range)
{
    static const char *const selections[] = {
        [BY_GROUP] = "in order", [BY_COLOUR] = "by colour", [BY_INDEX] = "by index"
    };
    static const char *const endings[] = { [GETS_MESSAGE] = "",
                                           [GETS_IF_SENT] = ", if they were sent",
                                           [IS_CANCELLED] = ", to be cancelled",
                                           [IS_UNREACHABLE] = ", to fail" };
    const struct receive *first = &program.receives[range.first];
    int probed = 0, named = 0;

    for (int i = range.first; i < range.end; i++) {
        probed += program.receives[i].is_probed;
        named += program.receives[i].source != ANY_SOURCE;
    }
    printf(" receives %d-%d: group %d %s, %d probed, %d with a source%s", range.first,
           range.end - 1, first->group, selections[first->selection], probed, named,
           endings[first->ending]);
}

void program_print_step(int rank, int index)
{
    const struct step *step = &program.steps[rank][index];
    const enum action action = step->action;

    printf("%d.%-3d %-12s  %s", rank, index, step->scene, action_names[action]);
    if (action <= FORCE_DISCONNECT || action == AWAIT_PROBING)
        print_endpoint(step->endpoint);
    if (action >= AWAIT_OUTSIDE && action <= AWAIT_PROBING)
        print_await(step);
    else if (action == COMPUTE || action == POLL)
        printf(" for %d ms", step->amount);
    else if (action >= SEND && action <= EXPECT_HELD)
        print_messages(step->range);
    else if (action >= START_RECEIVES && action <= RECEIVE)
        print_receives(step->range);
    else if (action == EXPECT_EMPTY)
        printf(" %d", step->amount);
    if (action == RECEIVE)
        printf(", %d at a time", step->amount);
    putchar('\n');
}

void program_print(void)
{
    printf("seed %lu: PSM2_UNEXPECTED_MB=%d PSM2_FAULT_RECVLOST=%d PSM2_KASSIST_MODE=%s\n",
           program.seed, program.unexpected_mb, program.loss,
           program.reads_peer ? "cma-get" : "none");
    for (int rank = 0; rank < program.rank_count; rank++) {
        putchar('\n');
        for (int index = 0; index < program.step_counts[rank]; index++)
            program_print_step(rank, index);
    }
}
