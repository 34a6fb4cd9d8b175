#include "world/node.h"

#include "base/random.h"
#include "ptl_ips/conn.h"

#define TICK (10 * MILLISECOND) /* of the background thread */

struct node_spec node_spec_default(unsigned index, struct personality personality)
{
    static struct config presets;
    struct node_spec spec = {
        .name = (char)('a' + index % 26),
        .host = index + 1,
        .port = 1,
        .seed = index,
        .job_key = "a job's own key",
        .rails = 1,
        .personality = personality,
        .wake_delay = 10 * MICROSECOND,
    };

    if (!presets.devices)
        config_preset(&presets);
    spec.config = presets;
    return spec;
}

static void wake_by(struct node *node, uint64_t due)
{
    due = MAX(due, MAX(node->away_until, node->world->now + 1));
    if (due < node->pass.timer.due)
        event_set(node->world, &node->pass, due);
}

static void wake(void *owner)
{
    struct node *node = owner;

    wake_by(node, node->world->now + node->spec.wake_delay);
}

void node_reschedule(struct node *node)
{
    wake_by(node, ips_deadline(node->ips));
    if (node->mq.has_work)
        wake_by(node, node->world->now + TICK);
    for (unsigned rail = 0; rail < node->spec.rails; rail++) {
        struct hal *hal = &node->devices[rail]->hal;

        if (hal->needs_service || !hal->ops->prepare_sleep(hal))
            wake(node);
    }
}

void node_poll(struct node *node)
{
    unsigned count = ips_progress(node->ips, node->world->now);

    if (node->world->now >= node->next_tick) {
        node->next_tick = node->world->now + TICK;
        mq_tick(&node->mq, node->world->now);
    }
    if (mq_progress(&node->mq, node->caller_is_away))
        ips_flush(node->ips, node->world->now);
    node->away_until = MAX(node->away_until, node->world->now + count * node->spec.packet_cost);
    event_set(node->world, &node->pass, NEVER);
    if (node->after_pass)
        node->after_pass(node);
    node_reschedule(node);
}

static void make_pass(struct event *event)
{
    struct node *node = container_of(event, struct node, pass);

    if (node->world->now < node->away_until)
        wake_by(node, node->away_until);
    else
        node_poll(node);
}

static uint64_t draw_random(struct ptl_host *host)
{
    return random_next(&container_of(host, struct node, mq.host)->random);
}

static void load_secret(struct node *node)
{
    struct failure why;

    if (keyring_create(node->spec.secret, node->spec.job_key, &node->mq.host.keyring, &why))
        world_fail("%s", why.text);
}

void node_open(struct node *node, struct world *world, const struct node_spec *spec)
{
    enum epid_kind kind = spec->personality.is_udp ? EPID_UDP : EPID_GEN1;
    struct hal *rails[HAL_MAX_RAILS];
    uint64_t random = spec->seed;

    *node = (struct node){ .world = world, .spec = *spec };
    event_init(&node->pass, make_pass);
    mq_init(&node->mq, &spec->config, spec->job_key, random_next(&random));
    node->random = mix64(spec->seed ^ mix64(world->now + spec->host));
    if (spec->secret)
        load_secret(node);
    for (unsigned rail = 0; rail < spec->rails; rail++) {
        uint64_t locator = (uint64_t)(spec->host + rail * HOSTS_PER_RAIL) << 16 | spec->port;
        struct device *device = device_open(world, &spec->personality, locator);

        device->name = spec->name;
        device->wake = wake;
        device->owner = node;
        node->devices[rail] = device;
        rails[rail] = &device->hal;
    }
    node->mq.host.epid = epid_make(kind, node->devices[0]->hal.locator, spec->seed);
    node->ips = ips_create(&(struct ips_params){ .host = &node->mq.host,
                                                 .config = &node->spec.config,
                                                 .rails = rails,
                                                 .rail_count = spec->rails,
                                                 .seed = random_next(&random),
                                                 .uid = spec->uid,
                                                 .draw_random = draw_random },
                           world->now);
    if (!node->ips)
        world_fail("cannot create an engine");
}

static void check_nothing_is_left(const struct node *node)
{
    size_t requests = pool_count_used(&node->mq.requests);
    size_t transfers = pool_count_used(&node->mq.host.transfer_pool);

    if (requests || transfers || node->mq.unexpected_bytes)
        world_fail("%c leaked %zu requests, %zu transfers and %lu unexpected bytes",
                   node->spec.name, requests, transfers, node->mq.unexpected_bytes);
}

void node_close(struct node *node)
{
    struct request *request;

    event_set(node->world, &node->pass, NEVER);
    ips_stop(node->ips);
    for (unsigned rail = 0; rail < node->spec.rails; rail++)
        node->devices[rail]->hal.ops->close(&node->devices[rail]->hal);
    ips_destroy(node->ips);
    node->ips = NULL;
    keyring_destroy(node->mq.host.keyring);
    mq_begin_closing(&node->mq);
    if (node->after_pass)
        node->after_pass(node);
    while ((request = node_take_completion(node)))
        mq_free_request(request);
    while (!list_is_empty(&node->mq.active))
        mq_discard(request_at(list_pop(&node->mq.active)));
    check_nothing_is_left(node);
    mq_fini(&node->mq);
}

struct peer *node_peer(struct node *node, epid_t other)
{
    struct peer *peer = peer_get(&node->mq.host, other);

    if (peer)
        peer->callers = 1;
    return peer;
}

enum status node_connect(struct node *node, struct peer *peer)
{
    if (peer->state == PEER_UP || peer->state == PEER_CONNECTING)
        return STATUS_OK;
    peer_set_idle(peer);
    struct hal_address address = hal_address_of(epid_locator(peer->epid));
    enum status error = ips_connect_at(node->ips, peer, &address, 1, node->world->now);

    node_reschedule(node);
    return error;
}

struct request *node_take_completion(struct node *node)
{
    return list_is_empty(&node->mq.completed) ? NULL : request_at(list_pop(&node->mq.completed));
}

void node_check_idle(const struct node *node)
{
    const struct ips *ips = node->ips;
    size_t sends = 0, regions = 0;

    for (unsigned i = 0; i < SMALL_SEND_CLASSES; i++)
        sends += pool_count_used(&ips->xfer.flow.send_pools[i]);
    for (unsigned i = 0; i < ARRAY_SIZE(ips->xfer.flow.large_sends); i++)
        sends += ips->xfer.flow.large_sends[i].used;
    for (unsigned rail = 0; rail < node->spec.rails; rail++)
        regions += node->devices[rail]->regions ? node->devices[rail]->regions->open : 0;
    if (sends || regions || ips->xfer.flow.queued_bytes || ips->xfer.flow.sender_count ||
        ips_is_busy(ips))
        world_fail("%c is idle, but has %zu sends, %zu regions, %lu bytes queued and %u senders",
                   node->spec.name, sends, regions, ips->xfer.flow.queued_bytes,
                   ips->xfer.flow.sender_count);
    if (pool_count_used(&ips->xfer.cursor_pool))
        world_fail("%c is idle, but in the middle of a DATA", node->spec.name);
}
