/* Choosing adapters, and whether to share their contexts. */
#include "hal_gen1/advice.h"
#include "hal_gen1/context.h"
#include "hal_gen1/gen1.h"

#include <ctype.h>
#include <numa.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DEFAULT_PARTITION_KEY = 0x8001 };

struct choice {
    struct gen1_unit units[GEN1_MAX_UNITS];
    unsigned count;
    uint32_t nodes; /* see gen1_device_nodes() */
};

static enum status add_unit(struct choice *choice, unsigned number, struct failure *why)
{
    struct gen1_unit *unit = &choice->units[choice->count];

    if (number >= GEN1_MAX_UNITS || !(choice->nodes >> number & 1))
        return gen1_refuse_number(number, why);
    if (!gen1_read_unit(number, unit))
        return fail(why, STATUS_NO_DEVICE,
                    "/dev/hfi1_%u has no directory in /sys/class/infiniband: mount /sys and /proc",
                    number);
    if (unit->revision != CHIP_REVISION) {
        enum status error = gen1_refuse_chip(unit, unit->revision, why);

        gen1_advise_udp(unit, why);
        return error;
    }
    if (!unit->active)
        return fail(why, STATUS_NO_NETWORK,
                    "the port of hfi1_%u is not active: check the cable and the fabric manager",
                    number);
    choice->count++;
    return STATUS_OK;
}

static enum status add_usable_units(struct choice *choice, struct failure *why)
{
    enum status error = fail(why, STATUS_NO_DEVICE,
                             "there is no Omni-Path adapter (/dev/hfi1_*): load the hfi1 driver, "
                             "or use PSM2_HAL=udp");

    if (!choice->nodes)
        gen1_explain_missing_node(why);
    for (unsigned number = 0; number < GEN1_MAX_UNITS; number++) {
        if (choice->nodes >> number & 1)
            error = add_unit(choice, number, why);
    }
    return choice->count ? STATUS_OK : error;
}

/* The map is a list of UNIT:PORT, and every adapter has just port 1. */
static enum status add_mapped_units(struct choice *choice, const char *map, struct failure *why)
{
    enum status error = STATUS_OK;

    for (const char *at = map; *at && !error;) {
        char *end;
        unsigned long number = strtoul(at, &end, 10);

        if (end[0] == ':' && end[1] == '1')
            end += 2;
        if (!isdigit((unsigned char)*at) || (*end && *end != ',') || number >= GEN1_MAX_UNITS ||
            choice->count == HAL_MAX_RAILS)
            return fail(why, STATUS_INVALID,
                        "PSM2_MULTIRAIL_MAP=%s is not valid: it must list up to %d adapters, as in "
                        "0:1,1:1",
                        map, HAL_MAX_RAILS);
        error = add_unit(choice, number, why);
        at = end + (*end == ',');
    }
    return error;
}

static int own_numa_node(void)
{
    unsigned cpu, node;

    return numa_available() < 0 || syscall(SYS_getcpu, &cpu, &node, NULL) ? -1 : (int)node;
}

/* In libnuma's units, with 0 for the same node. */
static int distance_to(const struct gen1_unit *unit, int node)
{
    enum { UNKNOWN = 1000 };

    if (node < 0 || unit->numa_node < 0)
        return UNKNOWN;
    if (node == unit->numa_node)
        return 0;
    int distance = unit->numa_node <= numa_max_node() ? numa_distance(node, unit->numa_node) : 0;

    return distance ? distance : UNKNOWN;
}

static int by_number(const struct gen1_unit *a, const struct gen1_unit *b)
{
    return (int)a->number - (int)b->number;
}

static int by_nearness(const void *first, const void *second, void *node)
{
    const struct gen1_unit *a = first, *b = second;
    int farther = distance_to(a, *(int *)node) - distance_to(b, *(int *)node);
    int fuller = (int)b->free_contexts - (int)a->free_contexts;

    return farther ? farther : fuller ? fuller : by_number(a, b);
}

static int by_subnet(const void *first, const void *second)
{
    const struct gen1_unit *a = first, *b = second;

    return a->subnet == b->subnet ? by_number(a, b) : a->subnet < b->subnet ? -1 : 1;
}

static void sort_by_nearness(struct choice *choice)
{
    int node = choice->count > 1 ? own_numa_node() : -1;

    qsort_r(choice->units, choice->count, sizeof(choice->units[0]), by_nearness, &node);
}

static void keep_nearest(struct choice *choice)
{
    int node = own_numa_node();

    sort_by_nearness(choice);
    while (distance_to(&choice->units[choice->count - 1], node) > distance_to(choice->units, node))
        choice->count--;
}

static enum status find_rails(struct choice *choice, const struct config *config,
                              struct failure *why)
{
    if (config->rail_map[0])
        return add_mapped_units(choice, config->rail_map, why);
    enum status error = add_usable_units(choice, why);

    if (error)
        return error;
    if (config->multirail == MULTIRAIL_NEAREST)
        keep_nearest(choice);
    qsort(choice->units, choice->count, sizeof(choice->units[0]), by_subnet);
    choice->count = MIN(choice->count, HAL_MAX_RAILS);
    return STATUS_OK;
}

static uint32_t first_hint(const uint32_t hints[CONFIG_HINTS], uint32_t otherwise)
{
    for (unsigned i = 0; i < CONFIG_HINTS; i++) {
        if (hints[i] != CONFIG_UNSET)
            return hints[i];
    }
    return otherwise;
}

/* Counts all contexts, not the free ones, so that every rank comes to the same answer. */
static uint32_t contexts_for_job(const struct choice *choice, const struct config *config)
{
    uint32_t sum = 0, least = UINT32_MAX;

    for (unsigned i = 0; i < choice->count; i++) {
        sum += choice->units[i].contexts;
        least = MIN(least, choice->units[i].contexts);
    }
    uint32_t contexts = config->multirail ? least : sum;

    if (config->contexts_per_job)
        contexts = MIN(contexts, config->contexts_per_job);
    return MAX(contexts / config->endpoints_per_rank, 1);
}

static enum status plan_sharing(struct gen1_allocation *allocation, const struct choice *choice,
                                const struct config *config, struct failure *why)
{
    uint32_t ranks = first_hint(config->local_ranks, 1),
             contexts = contexts_for_job(choice, config);
    uint32_t sharers = config->ranks_per_context;

    if (!config->share_contexts)
        return STATUS_OK;
    if (sharers == CONFIG_UNSET)
        sharers = (ranks + contexts - 1) / contexts;
    if (sharers > MAX_SHARERS)
        return fail(why, STATUS_NO_FREE_PORT,
                    "%u local ranks need more than %u contexts, even at %d to each: run fewer, or "
                    "raise PSM2_MAX_CONTEXTS_PER_JOB or the driver's num_user_contexts",
                    ranks, contexts, MAX_SHARERS);
    if (sharers > 1) {
        allocation->sharers = sharers;
        allocation->group = first_hint(config->local_rank, 0) / sharers;
    }
    return STATUS_OK;
}

/* Sharers must meet on one adapter wherever they run, so their group decides, and not nearness. */
static enum status open_one(struct choice *choice, const struct config *config,
                            const struct gen1_allocation *allocation, struct hal **hal,
                            struct failure *why)
{
    enum status error = STATUS_NO_FREE_PORT;

    if (!allocation->sharers)
        sort_by_nearness(choice);
    for (unsigned i = 0; i < choice->count && error; i++)
        error = gen1_open_context(config, &choice->units[(allocation->group + i) % choice->count],
                                  allocation, hal, why);
    return error;
}

static enum status open_all(const struct choice *choice, const struct config *config,
                            const struct gen1_allocation *allocation, struct hal **rails,
                            struct failure *why)
{
    for (unsigned i = 0; i < choice->count; i++) {
        enum status error =
            gen1_open_context(config, &choice->units[i], allocation, &rails[i], why);

        if (error) {
            while (i--)
                rails[i]->ops->close(rails[i]);
            return error;
        }
    }
    return STATUS_OK;
}

enum status gen1_open(const struct config *config, const uint8_t job_key[16],
                      struct hal *rails[HAL_MAX_RAILS], unsigned *rail_count, struct failure *why)
{
    struct gen1_allocation allocation = { .job_key = job_key,
                                          .partition_key = DEFAULT_PARTITION_KEY };
    struct choice choice = { .nodes = gen1_device_nodes() };
    enum status error;

    *rail_count = 0;
    if (config->partition_key != CONFIG_UNSET)
        allocation.partition_key = config->partition_key;
    if (config->multirail)
        error = find_rails(&choice, config, why);
    else if (config->unit != CONFIG_UNSET)
        error = add_unit(&choice, config->unit, why);
    else
        error = add_usable_units(&choice, why);
    if (!error)
        error = plan_sharing(&allocation, &choice, config, why);
    if (!error)
        error = config->multirail ? open_all(&choice, config, &allocation, rails, why)
                                  : open_one(&choice, config, &allocation, rails, why);
    if (!error)
        *rail_count = config->multirail ? choice.count : 1;
    return error;
}
