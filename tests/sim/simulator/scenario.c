/* What a seed makes of the members, their devices and settings, and the network. */
#include "simulator/run.h"

enum family { FAMILY_UDP, FAMILY_ADAPTER, FAMILY_TIDS };

/* When the engine's 32-bit count of microseconds wraps. */
#define CLOCK_WRAP ((UINT64_C(1) << 32) * MICROSECOND)

static struct personality choose_udp(struct run *run)
{
    struct personality udp = personality_udp();

    udp.caps.mtu = udp.caps.short_mtu = PICK(run, 480, 1408, 1408, 1408, 8912, 32000);
    udp.receive_room = PICK(run, 64 * KIB, 208 * KIB, 4 * MIB);
    udp.receive_headers = udp.receive_room / KIB;
    udp.caps.queue_bytes = udp.receive_room / 2;
    udp.send_room = 2 * udp.caps.mtu + PICK(run, 16 * KIB, 208 * KIB, 4 * MIB);
    udp.bytes_per_us = PICK(run, 125, 1250, 12500);
    udp.bounces = !one_in(run, 3);
    return udp;
}

static void choose_regions(struct run *run, struct personality *adapter)
{
    adapter->caps.grant_size = PICK(run, 16 * KIB, 64 * KIB, 128 * KIB, 256 * KIB);
    adapter->checks_flows = !one_in(run, 8);
    adapter->damage_advances = one_in(run, 2);
    adapter->flows = PICK(run, 1, 2, 4, DEVICE_MAX_FLOWS);
    adapter->tids = adapter->checks_flows ? PICK(run, 3, 20, DEVICE_MAX_TIDS) : DEVICE_MAX_TIDS;
    adapter->tid_pages = PICK(run, 1, 4, 32);
    adapter->region_pages = PICK(run, 3, HAL_REGION_TIDS, HAL_REGION_TIDS);
}

static struct personality choose_adapter(struct run *run, bool has_regions)
{
    struct personality adapter = has_regions ? personality_tids() : personality_adapter();

    adapter.caps.mtu = PICK(run, 2 * KIB, 4 * KIB, 8 * KIB, 10 * KIB);
    adapter.caps.short_mtu = PICK(run, 1 * KIB, 2 * KIB, 10 * KIB);
    adapter.caps.short_mtu = MIN(adapter.caps.short_mtu, adapter.caps.mtu);
    adapter.caps.psn_bits = PICK(run, 24, 31, 31);
    adapter.caps.has_dma = !one_in(run, 6);
    adapter.caps.dma_threshold = PICK(run, 0, 2 * KIB, 16 * KIB);
    adapter.caps.timer_scale = PICK(run, 1, 1, 500);
    adapter.caps.queue_bytes = PICK(run, 64 * KIB, MIB);
    adapter.receive_room = PICK(run, 32 * KIB, 2 * MIB, 2 * MIB);
    adapter.receive_headers = PICK(run, 32, 2048, 2048);
    adapter.send_room = PICK(run, 1, 16 * KIB, 64 * KIB);
    adapter.paths = PICK(run, 1, 4);
    adapter.dma_slots = PICK(run, 1, 4, 128);
    adapter.dma_read_delay = pick_scaled(run, MICROSECOND, 400 * MICROSECOND);
    adapter.dma_release_delay = pick_scaled(run, MICROSECOND, 400 * MICROSECOND);
    if (has_regions)
        choose_regions(run, &adapter);
    return adapter;
}

static void choose_settings(struct run *run, struct config *config)
{
    config->network_eager_limit = PICK(run, 0, 1000, 8 * KIB, 64 * KIB, 64 * KIB, UINT32_MAX);
    config->rendezvous_window = PICK(run, 4 * KIB, 30001, CONFIG_UNSET, CONFIG_UNSET);
    config->flow_credits = PICK(run, 1, 5, 2048, CONFIG_UNSET, CONFIG_UNSET, CONFIG_UNSET);
    config->coalesce_acks = !one_in(run, 5);
    if (one_in(run, 12))
        config->mtu = 256 + pick_below(run, 4000);
    if (one_in(run, 16))
        config->fault_one_in[pick_below(run, FAULT_POINTS)] = 50; /* these outlast the calm */
}

static void describe_member(const struct member *member)
{
    const struct node_spec *spec = &member->spec;
    const struct hal_caps *caps = &spec->personality.caps;

    trace(member->run, "%c: %s%s%s%s, %u rails, MTU %u, %u-bit PSNs, %d credits, eager to %u",
          spec->name, spec->personality.is_udp ? "UDP" : "adapter", caps->has_dma ? ", DMA" : "",
          caps->has_regions ? ", TIDs" : "", spec->personality.checks_flows ? ", TID flows" : "",
          spec->rails, MIN(caps->mtu, spec->config.mtu), caps->psn_bits,
          (int)spec->config.flow_credits, spec->config.network_eager_limit);
}

static void choose_member(struct run *run, unsigned index, enum family family)
{
    struct member *member = &run->members[index];
    struct node_spec *spec = &member->spec;

    member->run = run;
    member->index = index;
    member->unexpected_budget = PICK(run, 0, 20 * KIB, 64 * MIB, 64 * MIB);
    member->quota_grant = PICK(run, 2 * KIB, 8 * KIB, 64 * KIB, MIB);
    if (family == FAMILY_UDP) {
        *spec = node_spec_default(index, choose_udp(run));
    } else {
        bool has_regions = family == FAMILY_TIDS && !one_in(run, 10);

        *spec = node_spec_default(index, choose_adapter(run, has_regions));
    }
    spec->rails = run->favours_links ? PICK(run, 1, 2, 2, 2, 3, HAL_MAX_RAILS)
                                     : PICK(run, 1, 1, 1, 2, HAL_MAX_RAILS);
    for (unsigned rail = 0; rail < spec->rails && spec->rails > 1; rail++)
        member->cables[rail].delay =
            one_in(run, 2) ? pick_scaled(run, MICROSECOND, 3 * MILLISECOND) : 0;
    spec->seed = random_next(&run->random);
    spec->wake_delay = pick_scaled(run, 100, 100 * MICROSECOND);
    spec->packet_cost = PICK(run, 0, 200, 3000);
    choose_settings(run, &spec->config);
    describe_member(member);
}

void scenario_choose(struct run *run)
{
    enum family family =
        PICK(run, FAMILY_UDP, FAMILY_UDP, FAMILY_ADAPTER, FAMILY_TIDS, FAMILY_TIDS, FAMILY_TIDS);

    run->favours_links = one_in(run, 3);
    run->span = run->favours_links ? pick_scaled(run, 20 * MILLISECOND, 2 * SECOND)
                                   : pick_scaled(run, 500 * MICROSECOND, 60 * MILLISECOND);
    run->world.now = run->start = CLOCK_WRAP - pick_below(run, run->span);
    run->world.latency = pick_scaled(run, 500, 100 * MICROSECOND);
    if (family == FAMILY_UDP && one_in(run, 2)) /* so that offers have heads */
        run->world.latency = pick_scaled(run, 100 * MICROSECOND, 500 * MICROSECOND);
    if (family == FAMILY_UDP && one_in(run, 4))
        run->world.path_mtu = PICK(run, 1184, 1400, 4000);
    run->member_count = PICK(run, 2, 2, 3, MAX_MEMBERS);
    bool has_checksums = one_in(run, 16);

    for (unsigned i = 0; i < run->member_count; i++) {
        choose_member(run, i, family);
        run->members[i].spec.config.checksum = has_checksums;
    }
}
