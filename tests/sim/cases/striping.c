/* Large messages over links of unequal speed and delay.  The rates are of virtual time. */
#include "links.h"

enum { MEASURED_MESSAGES = 32 };

struct layout {
    uint32_t bytes_per_us[HAL_MAX_RAILS];
    uint32_t delay_us[HAL_MAX_RAILS];
};

static void run_until_delivered(struct rig *rig, const struct stream *stream, uint64_t bytes)
{
    while (stream->bytes < bytes)
        assert_true(world_step(&rig->world, rig->world.now + SECOND));
}

/* Of what the links could carry together, after the packets' headers. */
static unsigned percent_of_sum(struct links *links, double sum, uint32_t length, unsigned depth)
{
    struct rig *rig = links->rig;
    const uint32_t lengths[] = { length, 0 }, mtu = personality_udp().caps.mtu;
    struct stream *stream = stream_start(links, A, lengths, depth);

    run_until_delivered(rig, stream, 16 * MIB);
    uint64_t start = rig->world.now, before = stream->bytes;

    run_until_delivered(rig, stream, before + MEASURED_MESSAGES * MIB);
    double rate = (double)(stream->bytes - before) * MICROSECOND / (double)(rig->world.now - start);

    streams_finish(links);
    return (unsigned)(100 * rate /
                      (sum * (mtu + HAL_SHORT_SAVING) / (double)(mtu + sizeof(struct hal_header))));
}

static void reach_the_sum(struct rig *rig, struct layout layout)
{
    struct personality udp = personality_udp();
    unsigned rails = 0, sum = 0;

    udp.send_room = udp.receive_room = 4 * MIB;
    udp.receive_headers = 4096;
    udp.caps.queue_bytes = 2 * MIB;
    rig_use(rig, udp);
    for (; rails < HAL_MAX_RAILS && layout.bytes_per_us[rails]; rails++)
        sum += layout.bytes_per_us[rails];
    struct links *links = links_connect(rig, rails, layout.bytes_per_us);

    for (unsigned rail = 0; rail < rails; rail++)
        links->rails[rail].delay = layout.delay_us[rail] * MICROSECOND;
    assert_in_range(percent_of_sum(links, sum, 8 * MIB, 1), 90, 105);
    assert_in_range(percent_of_sum(links, sum, MIB, 8), 90, 105);
}

static void striping__over_50_and_200_megabits(void **state)
{
    reach_the_sum(*state, (struct layout){ { 6, 25 }, { 0, 0 } });
}

static void striping__over_10_and_1_gigabits(void **state)
{
    reach_the_sum(*state, (struct layout){ { 1250, 125 }, { 10, 50 } });
}

static void striping__with_the_slower_link_longer(void **state)
{
    reach_the_sum(*state, (struct layout){ { 25, 6 }, { 100, 5000 } });
}

static void striping__with_the_faster_link_longer(void **state)
{
    reach_the_sum(*state, (struct layout){ { 25, 12 }, { 3000, 50 } });
}

static void striping__over_four_links(void **state)
{
    reach_the_sum(*state, (struct layout){ { 125, 312, 12, 125 }, { 20, 20, 200, 400 } });
}

RIG_GROUP("striping", RIG_TEST(striping__over_50_and_200_megabits),
          RIG_TEST(striping__over_10_and_1_gigabits),
          RIG_TEST(striping__with_the_slower_link_longer),
          RIG_TEST(striping__with_the_faster_link_longer), RIG_TEST(striping__over_four_links))
