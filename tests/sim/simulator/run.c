#include "simulator/run.h"

#include "world/memory.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_EVENTS = 4 * 1000 * 1000 };
enum { SPANS_OF_WORK = 16 };      /* that the slowest actor may take */
enum { MOST_ROUND_TRIPS = 8000 }; /* for all the messages, with one credit on the narrowest path */

/* A lost connection is found within two seconds; the rest is for slow links. */
#define TIME_TO_FINISH (8 * SECOND)
#define TIME_TO_FALL_SILENT (3 * SECOND)

uint64_t pick_scaled(struct run *run, uint64_t least, uint64_t most)
{
    unsigned low = 63 - __builtin_clzll(least), high = 63 - __builtin_clzll(most);
    uint64_t power = UINT64_C(1) << (low + pick_below(run, high - low + 1));
    uint64_t value = power + pick_below(run, power);

    return MIN(MAX(value, least), most);
}

void trace(const struct run *run, const char *format, ...)
{
    va_list args;

    if (!run->traces)
        return;
    printf("%12.3f  ", (double)(run->world.now - run->start) / MICROSECOND);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

void member_open(struct member *member)
{
    static const uint8_t secret[32] = "the secret of every member";
    struct run *run = member->run;

    run->spares_memory = true;
    member->spec.secret = run->is_sealed ? secret : NULL;
    node_open(&member->node, &run->world, &member->spec);
    run->spares_memory = false;
    member->node.mq.unexpected_budget = member->unexpected_budget;
    member->node.mq.host.quota_grant = member->quota_grant;
    member->node.after_pass = workload_after_pass;
    member->is_leaving = false;
}

void member_close(struct member *member)
{
    const struct ips_counters *counters = ips_counters(member->node.ips);

#define X(name) member->run->totals->counters.name += counters->name;
    IPS_COUNTERS(X)
#undef X
    member->is_leaving = true;
    node_close(&member->node);
}

static void run_until(struct run *run, uint64_t end)
{
    for (unsigned events = 0; world_step(&run->world, end); events++) {
        if (events == MOST_EVENTS)
            world_fail("the engines are busy without end");
    }
    run->world.now = end;
}

static uint64_t time_to_finish(const struct run *run)
{
    uint64_t delay = 0;

    for (unsigned i = 0; i < run->member_count; i++) {
        for (unsigned rail = 0; rail < HAL_MAX_RAILS; rail++)
            delay = MAX(delay, run->members[i].cables[rail].delay);
    }
    return TIME_TO_FINISH + SPANS_OF_WORK * run->span + 2 * delay * MOST_ROUND_TRIPS;
}

void run_seed(uint64_t seed, bool traces, bool is_sealed, struct totals *totals)
{
    static struct run run;
    size_t blocks = memory_blocks_in_use();

    run = (struct run){
        .random = mix64(seed), .traces = traces, .is_sealed = is_sealed, .totals = totals
    };
    world_init(&run.world);
    scenario_choose(&run);
    for (unsigned i = 0; i < run.member_count; i++)
        member_open(&run.members[i]);
    faults_start(&run);
    if (is_sealed)
        meddler_start(&run);
    workload_start(&run);
    run_until(&run, run.calm);
    trace(&run, "calm");
    run_until(&run, run.calm + time_to_finish(&run));
    workload_withdraw_receives(&run);
    ledger_audit(&run);
    run_until(&run, run.world.now + TIME_TO_FALL_SILENT);
    if (timers_next_due(&run.world.events) != NEVER)
        world_fail("a timer still runs, though nothing is waited for");
    for (unsigned i = 0; i < run.member_count; i++) {
        node_check_idle(&run.members[i].node);
        member_close(&run.members[i]);
    }
    memory_set_judge(NULL, NULL);
    meddler_stop();
    world_fini(&run.world);
    if (memory_blocks_in_use() != blocks)
        world_fail("%zu blocks of memory have leaked", memory_blocks_in_use() - blocks);
}
