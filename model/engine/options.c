#include "options.h"
#include "base.h"
#include "channel.h"

#include <rdma/hfi/hfi1_user.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct options options = {
    .procs_per_node = 1,
    .units = 1,
    .contexts = 40,
    .flags = HFI1_CAP_SDMA | HFI1_CAP_EXTENDED_PSN | HFI1_CAP_HDRSUPP | HFI1_CAP_MULTI_PKT_EGR |
             HFI1_CAP_PKEY_CHECK | HFI1_CAP_STATIC_RATE_CTRL | HFI1_CAP_EARLY_CREDIT_RETURN,
    .chip = 7,
    .driver_minor = HFI1_USER_SWMINOR,
    .rec_cpu = 0xffff,
    .mtu = MAX_MTU,
    .release = "6.1.0-model",
    .send_context = 159,
    .credits = 368,
    .credit_threshold = 33,
    .header_count = 2048,
    .header_size = 128,
    .eager_count = 32,
    .eager_size = 256 * 1024,
    .sdma_ring = 128,
    .tids = 2048,
    .memlock = NO_MEMLOCK_LIMIT,
    .link_delay = 200,
    .link_outage = 100,
    .freeze_time = 5,
    .seed = 1,
};

enum {
    QUIRKS_BEFORE_2023 = QUIRK_OLD_TIDS | QUIRK_ONE_VECTOR | QUIRK_CONTIGUOUS_DMA,
    QUIRKS_BEFORE_2020 = QUIRKS_BEFORE_2023 | QUIRK_SINGLE_PIN | QUIRK_CC_SETTINGS,
    QUIRKS_6_3 = QUIRK_READ_FIRST | QUIRK_DMA_MMAP,
    QUIRKS_6_5 = QUIRKS_6_3 | QUIRK_NO_FILE_TIDS,
    QUIRKS_6_16 = QUIRKS_6_5 | QUIRK_NO_EAGER_MAP,
};

static const struct {
    const char *name, *release;
    unsigned quirks;
} drivers[] = {
    { "linux-5.4", "5.4.0-model", QUIRKS_BEFORE_2020 },
    { "linux-5.15", "5.15.0-model", QUIRKS_BEFORE_2023 },
    { "linux-6.1", "6.1.0-model", 0 },
    { "linux-6.3-iommu", "6.3.0-model", QUIRKS_6_3 | QUIRK_IOMMU },
    { "linux-6.5", "6.5.0-model", QUIRKS_6_5 },
    { "linux-6.12-fixed", "6.12.0-model", QUIRKS_6_5 | QUIRK_CREDIT_FIX },
    { "linux-6.16", "6.16.0-model", QUIRKS_6_16 },
    { "linux-7.3", "7.3.0-model", QUIRKS_6_16 | QUIRK_CREDIT_FIX },
    { "vendor-10.11", "4.18.0-model", QUIRKS_BEFORE_2020 },
    { "vendor-10.11-selinux", "4.18.0-model", QUIRKS_BEFORE_2020 | QUIRK_SELINUX },
    { "vendor-2024", "5.14.0-model",
      QUIRK_SDMA_EXTENSION | QUIRK_CC_SETTINGS | QUIRK_CONTIGUOUS_DMA },
    { "vendor-gpu", "5.14.0-model", QUIRK_GPU | QUIRK_CC_SETTINGS | QUIRK_CONTIGUOUS_DMA },
};

enum kind { HEADING, HELP, SWITCH, SET_FLAG, CLEAR_FLAG, NUMBER, UNIT, TEXT, NUMA_LIST, DRIVER };
enum { POWER_OF_TWO = 0, MANY = 1000000000, NOT_GIVEN = MANY + 1, CHAOS_PACKETS = 4000 };
enum { CHAOS_RECOVERY_STEPS = 8 };

struct option_row {
    enum kind kind;
    const char *name, *value, *help;
    void *target;
    unsigned min, max, step;
    uint64_t flag;
};

/* clang-format off */
#define ROW_HEADING(text) { .kind = HEADING, .name = "", .help = (text) }
#define ROW(type, option, what, field, text) \
    { .kind = (type), .name = (option), .value = (what), .help = (text), .target = &options.field }
#define ROW_SWITCH(option, field, text) ROW(SWITCH, option, NULL, field, text)
#define ROW_FLAG(type, option, cap, text) \
    { .kind = (type), .name = (option), .help = (text), .flag = HFI1_CAP_##cap }
#define ROW_NUMBER(option, what, field, low, high, multiple, text) \
    { NUMBER, (option), (what), (text), &options.field, (low), (high), (multiple), 0 }
#define ROW_PACKET_FAULT(id, name, help) ROW_NUMBER(name, "N", faults[FAULT_##id], 0, MANY, 1, help),
#define ROW_TIMED_FAULT(id, name, help) ROW_NUMBER(name, "MS", faults[FAULT_##id], 0, MANY, 1, help),

static const struct option_row rows[] = {
    ROW_HEADING("Seeing"),
    ROW_SWITCH("stats", stats, "end with the counters, on stderr"),
    ROW(TEXT, "pcap", "FILE", pcap, "record the packets for Wireshark"),
    ROW_SWITCH("strict-exit", strict_exit, "exit with 123 if the command passed but broke a rule"),
    ROW_SWITCH("list-rules", list_rules, "print the rules and exit"),
    { .kind = HELP, .name = "help", .help = "print this and exit" },

    ROW_HEADING("Nodes"),
    ROW_NUMBER("procs-per-node", "N", procs_per_node, 1, 4096, 1, "processes that share a node"),
    ROW_NUMBER("units", "N", units, 1, MAX_UNITS, 1, "adapters in a node"),
    ROW_NUMBER("contexts", "N", contexts, 1, MAX_CONTEXTS, 1, "user contexts of an adapter"),
    ROW_NUMBER("lmc", "N", lmc, 0, 7, 1, "a port has 2^N LIDs"),
    ROW_NUMBER("pkey", "KEY", pkey, 1, 0xffff, 1, "a partition key besides 0x8001"),
    ROW(UNIT, "unit-down", "U", down_units, "unit U has no cable; may be repeated"),
    ROW(UNIT, "unit-init", "U", init_units, "the link of unit U is up, but stays in Init"),
    ROW(UNIT, "unit-full", "U", full_units, "unit U has no free context"),
    ROW(UNIT, "unit-hidden", "U", hidden_units, "unit U is in sysfs but not in /dev"),
    ROW(NUMA_LIST, "numa-nodes", "A,B,...", numa_nodes, "NUMA node of each unit; -1 is unknown"),
    ROW_SWITCH("separate-rails", separate_rails, "each unit number is a subnet of its own"),
    ROW_SWITCH("renamed", renamed, "sysfs directories are named as by udev"),
    ROW_SWITCH("no-ipoib", no_ipoib, "the adapters have no IP interface in sysfs"),
    ROW_SWITCH("no-permission", no_permission, "opening a device gives EACCES"),
    ROW_SWITCH("congestion-control", congestion_control, "the congestion tables are in sysfs"),

    ROW_HEADING("Adapter and driver"),
    ROW(DRIVER, "driver", "NAME", quirks, "behave as another driver than linux-6.1"),
    ROW(TEXT, "iommu", "TYPE", iommu, "behind an IOMMU: DMA or DMA-FQ, which translate, or identity"),
    ROW_NUMBER("send-context", "N", send_context, 0, 159, 1, "of the first user; later ones count down"),
    ROW_NUMBER("driver-minor", "N", driver_minor, 1, 3, 1, "interface version 6.N"),
    ROW_NUMBER("chip", "N", chip, 7, 9, 1, "chip revision; 8 and 9 must be refused"),
    ROW_NUMBER("rec-cpu", "N", rec_cpu, 0, 0xffff, 1, "the CPU that the driver suggests"),
    ROW_NUMBER("mtu", "BYTES", mtu, 2048, MAX_MTU, 2048, "of the data lanes"),
    ROW_NUMBER("credits", "N", credits, 8, MAX_CREDITS, 1, "blocks of the PIO ring"),
    ROW_NUMBER("credit-threshold", "PERCENT", credit_threshold, 1, 100, 1, "owed before a return"),
    ROW_NUMBER("header-count", "N", header_count, 64, 16352, 32, "entries of the header queue"),
    ROW_NUMBER("header-size", "BYTES", header_size, 64, 128, 64, "of an entry"),
    ROW_NUMBER("eager-count", "N", eager_count, 8, 2048, 8, "eager buffers"),
    ROW_NUMBER("eager-size", "BYTES", eager_size, 4096, 262144, POWER_OF_TWO, "of each"),
    ROW_NUMBER("sdma-ring", "N", sdma_ring, 2, 4096, 1, "completion slots"),
    ROW_NUMBER("sdma-delay", "US", sdma_delay, 0, MANY, 1, "before a request is served"),
    ROW_NUMBER("tids", "N", tids, 8, 2048, 8, "expected entries of a context"),
    ROW_NUMBER("tid-pages", "N", tid_pages, 1, MAX_RUN_PAGES, POWER_OF_TWO,
               "longest run of pages; otherwise random"),
    ROW_NUMBER("memlock", "BYTES", memlock, 0, NO_MEMLOCK_LIMIT, 1, "RLIMIT_MEMLOCK applies"),
    ROW_NUMBER("unpinnable", "N", unpinnable, 1, MANY, 1, "one pin in N gives EFAULT"),
    ROW_SWITCH("busy-after-ecomm", busy_after_ecomm, "ECOMM keeps its slot until the abort"),
    ROW_SWITCH("tail-hides-sequence", tail_hides_sequence, "no RHF sequence after a freeze"),
    ROW_NUMBER("freeze-time", "MS", freeze_time, 1, MANY, 1, "how long a freeze lasts"),
    ROW_SWITCH("damage-advances-flow", damage_advances_flow, "a TID flow counts damaged packets"),
    ROW_FLAG(SET_FLAG, "dma-rtail", DMA_RTAIL, "a tail word instead of RHF sequence numbers"),
    ROW_FLAG(SET_FLAG, "tid-unmap", TID_UNMAP, "no TID invalidation, so no caching"),
    ROW_FLAG(SET_FLAG, "sdma-ahg", SDMA_AHG, "a sequence number carries into the generation"),
    ROW_FLAG(SET_FLAG, "no-integrity", NO_INTEGRITY, "PIO packets are not checked"),
    ROW_FLAG(CLEAR_FLAG, "no-sdma", SDMA, "PIO only"),
    ROW_FLAG(CLEAR_FLAG, "no-hdrsupp", HDRSUPP, "no TID flows or header suppression"),
    ROW_FLAG(CLEAR_FLAG, "no-extended-psn", EXTENDED_PSN, "PSNs have 24 bits"),
    ROW_FLAG(CLEAR_FLAG, "no-multi-packet", MULTI_PKT_EGR, "one packet in each eager buffer"),
    ROW_FLAG(CLEAR_FLAG, "no-pkey-check", PKEY_CHECK, "SET_PKEY gives EPERM"),
    ROW_FLAG(CLEAR_FLAG, "no-static-rate", STATIC_RATE_CTRL, "no pacing"),

    ROW_HEADING("Link"),
    ROW_NUMBER("link-delay", "US", link_delay, 1, 1000000, 1, "one way, during bring-up"),
    ROW_NUMBER("link-outage", "MS", link_outage, 1, MANY, 1, "how long a dropped link stays down"),
    ROW_SWITCH("quick-linkup", quick_linkup, "no capability exchange"),
    ROW_SWITCH("early-vl15", early_vl15, "set VL15 credits too early, at the exchange"),

    ROW_HEADING("Faults"),
    ROW_NUMBER("seed", "N", seed, 0, UINT32_MAX, 1, "of all faults"),
    ROW_SWITCH("chaos", chaos, "every fault of the next three groups that is not set to 0"),
    ROW_HEADING("Faults of one packet in N"),
    PACKET_FAULTS(ROW_PACKET_FAULT)
    ROW_HEADING("Faults of a sender, every MS milliseconds"),
    TIMED_FAULTS(ROW_TIMED_FAULT)
    ROW_HEADING("Faults of a recovery"),
    ROW_NUMBER("strike-recovery", "N", strike_recovery, 0, MANY, 1,
               "one of its calls in N meets another halt, freeze or link drop"),
    ROW_HEADING("Faults that end a transfer or a process"),
    ROW_NUMBER("bad-tid", "N", bad_tid, 1, MANY, 1, "one expected packet in N has a TID error"),
    ROW_NUMBER("kill-sharer", "N", kill_sharer, 1, MANY, 1,
               "after N PIO packets of a shared context, its last sharer dies at its next store"),
    ROW_SWITCH("kill-in-body", kill_in_body, "it dies after the first block of a packet instead"),
    ROW_HEADING("Inside a running model"),
    ROW(TEXT, "inject", "EVENT[@LID]", inject, "cause a fault or an event now"),
};
/* clang-format on */

static void print_row(const struct option_row *row)
{
    char usage[64];

    snprintf(usage, sizeof(usage), "--%s %s", row->name, row->value ? row->value : "");
    printf("  %-27s %s", usage, row->help);
    if (row->kind == NUMBER && *(unsigned *)row->target - 1 < 0xffff - 1)
        printf(" (%u)", *(unsigned *)row->target);
    putchar('\n');
}

static void print_help(void)
{
    puts("Usage: psm2-model [OPTIONS] -- COMMAND...\n"
         "Runs COMMAND on a software Omni-Path fabric.");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].kind == HEADING)
            printf("\n%s:\n", rows[i].help);
        else
            print_row(&rows[i]);
    }
    printf("\nDrivers:\n");
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        printf("  %s\n", drivers[i].name);
    exit(EXIT_SUCCESS);
}

static unsigned parse_number(const char *name, const char *text, unsigned min, unsigned max)
{
    char *end;
    long long value = strtoll(text, &end, strncmp(text, "0x", 2) ? 10 : 16);

    if (end == text || *end || value < min || value > max)
        die("--%s takes a number from %u to %u, not '%s'", name, min, max, text);
    return (unsigned)value;
}

static void set_number(const struct option_row *row, const char *text)
{
    unsigned value = parse_number(row->name, text, row->min, row->max);

    if (row->step == POWER_OF_TWO && value & (value - 1))
        die("--%s takes a power of two, not '%s'", row->name, text);
    if (row->step != POWER_OF_TWO && value % row->step)
        die("--%s takes a multiple of %u, not '%s'", row->name, row->step, text);
    *(unsigned *)row->target = value;
}

static void set_numa_nodes(const char *list)
{
    const char *text = list;

    for (unsigned unit = 0;; unit++) {
        char *end;
        long node = strtol(text, &end, 10);
        if (unit == MAX_UNITS || end == text || (*end && *end != ',') || node < -1 || node > 1023)
            die("--numa-nodes takes up to %d numbers from -1 to 1023, not '%s'", MAX_UNITS, list);
        options.numa_nodes[unit] = (int)node;
        if (!*end)
            return;
        text = end + 1;
    }
}

static void set_driver(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        if (strcmp(drivers[i].name, name) == 0) {
            options.quirks = drivers[i].quirks;
            options.release = drivers[i].release;
            return;
        }
    }
    die("unknown driver '%s'; --help lists them", name);
}

static void apply_switch(const struct option_row *row)
{
    if (row->kind == HELP)
        print_help();
    else if (row->kind == SET_FLAG)
        options.flags |= row->flag;
    else if (row->kind == CLEAR_FLAG)
        options.flags &= ~row->flag;
    else
        *(bool *)row->target = true;
}

static void apply_value(const struct option_row *row, const char *text)
{
    if (row->kind == NUMBER)
        set_number(row, text);
    else if (row->kind == UNIT)
        *(unsigned *)row->target |= 1U << parse_number(row->name, text, 0, MAX_UNITS - 1);
    else if (row->kind == NUMA_LIST)
        set_numa_nodes(text);
    else if (row->kind == DRIVER)
        set_driver(text);
    else
        *(const char **)row->target = text;
}

static const struct option_row *find_row(const char *argument)
{
    size_t length = strcspn(argument, "=");

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].kind != HEADING && length == strlen(rows[i].name) + 2 && argument[1] == '-' &&
            strncmp(argument + 2, rows[i].name, length - 2) == 0)
            return &rows[i];
    die("unknown option '%s'; --help lists them", argument);
}

/* Returns the arguments after the option. */
static char **parse_one(char **arguments)
{
    const struct option_row *row = find_row(arguments[0]);
    const char *joined = strchr(arguments[0], '=');

    if (!row->value && joined)
        die("--%s takes no value", row->name);
    if (!row->value)
        apply_switch(row);
    else if (joined)
        apply_value(row, joined + 1);
    else if (arguments[1] && strcmp(arguments[1], "--") != 0)
        apply_value(row, *++arguments);
    else
        die("--%s needs a value", row->name);
    return arguments + 1;
}

static void check_together(void)
{
    if ((options.down_units | options.init_units | options.full_units | options.hidden_units) >>
        options.units)
        die("a --unit option names a unit beyond the %u of --units", options.units);
    if (options.send_context + 1 < options.contexts)
        die("--send-context %u leaves no room for %u contexts", options.send_context,
            options.contexts);
    if (options.iommu && strcmp(options.iommu, "DMA") != 0 &&
        strcmp(options.iommu, "DMA-FQ") != 0 && strcmp(options.iommu, "identity") != 0)
        die("--iommu takes DMA, DMA-FQ or identity, not '%s'", options.iommu);
    if (options.eager_size < options.mtu)
        die("--eager-size %u is below the MTU, %u", options.eager_size, options.mtu);
    if (options.kill_in_body && !options.kill_sharer)
        die("--kill-in-body needs --kill-sharer");
    if (options.inject && options.command[0])
        die("--inject takes no command; run it inside a model");
    if (!options.inject && !options.list_rules && !options.command[0])
        die("no command; usage: psm2-model [OPTIONS] -- COMMAND...");
}

/* With gaps under twice the mean, the 17 kinds that any packet can suffer together harm more than
 * one packet in 500. */
static unsigned chaos_mean(enum fault kind)
{
    static const unsigned milliseconds[] = {
        [FAULT_HALT] = 4000, [FAULT_FREEZE] = 5000, [FAULT_LINK_DROP] = 8000
    };

    return kind < PACKET_FAULT_KINDS ? CHAOS_PACKETS : milliseconds[kind];
}

void options_parse(char **arguments)
{
    for (enum fault kind = 0; kind < FAULT_KINDS; kind++)
        options.faults[kind] = NOT_GIVEN;
    options.strike_recovery = NOT_GIVEN;
    while (arguments[0] && arguments[0][0] == '-' && strcmp(arguments[0], "--") != 0)
        arguments = parse_one(arguments);
    options.command = arguments[0] && arguments[0][0] == '-' ? arguments + 1 : arguments;
    if (options.quirks & QUIRK_IOMMU && !options.iommu)
        options.iommu = "DMA-FQ";
    if (options.quirks & QUIRK_GPU)
        options.flags |= UINT64_C(1) << 63;
    for (enum fault kind = 0; kind < FAULT_KINDS; kind++)
        if (options.faults[kind] == NOT_GIVEN)
            options.faults[kind] = options.chaos ? chaos_mean(kind) : 0;
    if (options.strike_recovery == NOT_GIVEN)
        options.strike_recovery = options.chaos ? CHAOS_RECOVERY_STEPS : 0;
    options.busy_after_ecomm |= options.chaos;
    check_together();
}
