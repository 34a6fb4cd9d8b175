/* With a key.  The log shows no more than the network sees: most packets are just SEALED. */
#include "rig.h"

#include "ptl_ips/conn.h"
#include "ptl_ips/path/seal.h"
#include "world/memory.h"
#include "world/pattern.h"

#include <stdlib.h>

static const uint8_t secret[SECRET_BYTES] = "the secret of both nodes";
static const uint8_t other_secret[SECRET_BYTES] = "the secret of a stranger";

static struct rig *with_keys(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].secret = rig->specs[B].secret = secret;
    return rig;
}

static struct rig *connected(void **state)
{
    rig_connect(with_keys(state));
    return *state;
}

static struct conn *conn_at(struct rig *rig, enum side side)
{
    return conn_of_peer(rig_peer(rig, side));
}

static struct packet *last_packet(struct rig *rig, const char *pattern)
{
    return rig_packet(rig, pattern, rig_count(rig, pattern) - 1);
}

static void inject(struct rig *rig, struct packet *packet)
{
    world_carry(&rig->world, packet, 0);
    rig_run(rig, 100 * MICROSECOND);
}

static void assert_connection_stands(struct rig *rig)
{
    rig_transfer(rig, 100 * KIB);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    for (enum side side = A; side < SIDES; side++) {
        assert_int_equal(rig_counters(rig, side)->connects, 1);
        assert_int_equal(rig_counters(rig, side)->disconnects, 0);
    }
}

static void assert_all_is_hidden(struct rig *rig)
{
    static const uint32_t lengths[] = { 0, 8, 9, 255, 257, 1360, 1361, 4097, 70000, 1000001 };

    rig_connect(rig);
    for (unsigned i = 0; i < ARRAY_SIZE(lengths); i++)
        rig_transfer(rig, lengths[i]);
    assert_connection_stands(rig);
    assert_int_equal(rig_count(rig, "a") + rig_count(rig, "b"),
                     4 + rig_count(rig, "a SEALED") + rig_count(rig, "b SEALED"));
    list_for_each(at, &rig->history) {
        const struct packet *packet = packet_at(at);
        size_t size = sizeof(packet->header) + packet->length;

        for (unsigned key = 0; key < ARRAY_SIZE(lengths); key++)
            assert_null(memmem(&packet->header, size, pattern_for(key), 8));
        assert_null(memmem(&packet->header, size, secret, 8));
        assert_false(packet->is_expected);
    }
}

static void sealing__hides_every_message_over_udp(void **state)
{
    assert_all_is_hidden(with_keys(state));
}

static void sealing__hides_every_message_on_two_adapters(void **state)
{
    struct rig *rig = with_keys(state);

    rig_use(rig, personality_tids());
    rig->specs[A].rails = rig->specs[B].rails = 2;
    rig->specs[B].config.checksum = true;
    assert_all_is_hidden(rig);
}

static void sealing__fits_a_narrow_path(void **state)
{
    struct rig *rig = with_keys(state);

    rig->world.path_mtu = 1400;
    rig_connect(rig);
    assert_int_equal(ips_peer_mtu(rig_peer(rig, A)), 1360 - WIRE_SEAL_BYTES);
    assert_connection_stands(rig);
}

static void cut_padding(struct packet *packet)
{
    packet->length = sizeof(struct wire_hello);
}

static void sealing__is_not_misled_by_a_probe_without_its_padding(void **state)
{
    struct rig *rig = with_keys(state);

    rig->world.path_mtu = 1400;
    rig_edit_once(rig, "a CONNECT", cut_padding);
    rig_edit_once(rig, "b CHALLENGE", cut_padding);
    rig_connect(rig);
    assert_int_equal(rig_counters(rig, A)->forgeries, 1);
    assert_int_equal(rig_counters(rig, B)->forgeries, 1);
    assert_connection_stands(rig);
}

static void assert_refused_after(struct rig *rig, uint64_t least, uint64_t most)
{
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, least);
    assert_int_equal(rig_peer(rig, A)->state, PEER_CONNECTING);
    rig_run(rig, most - least);
    assert_int_equal(rig_peer(rig, A)->error, STATUS_OTHER_KEY);
    assert_int_equal(rig_count(rig, "b"), rig_count(rig, "b REFUSE"));
    assert_int_equal(rig->nodes[B].mq.host.peers.count, 0);
}

static void refusal__of_another_secret_stands_after_two_seconds(void **state)
{
    with_keys(state)->specs[B].secret = other_secret;
    assert_refused_after(*state, 2 * SECOND, 2300 * MILLISECOND);
}

static void refusal__of_another_job_key_does_too(void **state)
{
    with_keys(state)->specs[B].job_key[0]++;
    assert_refused_after(*state, 2 * SECOND, 2300 * MILLISECOND);
}

static void refusal__by_a_listener_without_a_key_does_too(void **state)
{
    with_keys(state)->specs[B].secret = NULL;
    assert_refused_after(*state, 2 * SECOND, 2300 * MILLISECOND);
}

static void refusal__of_a_caller_without_a_key_is_prompt(void **state)
{
    with_keys(state)->specs[A].secret = NULL;
    assert_refused_after(*state, 0, MILLISECOND);
}

static void spoil_credits(struct packet *packet)
{
    ((struct wire_hello *)(void *)packet->payload)->credits ^= 1;
}

static void refusal__is_forgotten_at_a_valid_answer(void **state)
{
    struct rig *rig = with_keys(state);

    rig_edit_once(rig, "a CONNECT", spoil_credits);
    rig_script(rig, "b ACCEPT", FATE_LOST, 20);
    rig_connect(rig);
    assert_int_equal(rig_count(rig, "b REFUSE"), 1);
    assert_true(rig_time_of(rig, "b ACCEPT", 20) > rig_time_of(rig, "b REFUSE", 0) + 3 * SECOND);
    assert_connection_stands(rig);
}

static void proof__covers_every_byte_of_a_hello(void **state)
{
    struct rig *rig = connected(state);
    struct wire_hello hello;

    memcpy(&hello, rig_packet(rig, "b ACCEPT", 0)->payload, sizeof(hello));
    assert_true(proof_holds(rig->nodes[A].ips, &hello));
    for (uint8_t *byte = (uint8_t *)&hello; byte < (uint8_t *)(&hello + 1); byte++) {
        *byte ^= 1;
        assert_false(proof_holds(rig->nodes[A].ips, &hello));
        *byte ^= 1;
    }
}

static void assert_old_call_is_stale(struct rig *rig)
{
    uint64_t connects = rig_counters(rig, B)->connects;

    rig_log(rig);
    for (unsigned i = 0; i < 3; i++) {
        inject(rig, packet_copy(rig_packet(rig, "a CONNECT", 1)));
        assert_string_equal(rig_log(rig), "b CHALLENGE");
    }
    assert_int_equal(rig_counters(rig, B)->connects, connects);
    assert_int_equal(rig->nodes[B].mq.host.peers.count, 0);
}

static void assert_no_call_is_replayed(struct rig *rig)
{
    uint64_t start = rig->world.now;

    rig_connect(rig);
    struct peer *peer = rig_peer(rig, B);

    rig_disconnect(rig, A);
    rig_run_until_idle(rig);
    peer->callers = 0;
    peer_release(peer);
    peer_collect(peer);
    assert_old_call_is_stale(rig);

    /* After a reboot, the same epid may meet the same readings of the clock. */
    node_close(&rig->nodes[B]);
    rig->world.now = start;
    rig->specs[B].seed += 1 << EPID_INCARNATION_BITS;
    rig_open(rig);
    assert_old_call_is_stale(rig);
}

static void replay__of_a_call_makes_no_connection_once_its_peer_is_freed(void **state)
{
    assert_no_call_is_replayed(with_keys(state));
}

static void replay__of_a_call_makes_none_without_a_key_either(void **state)
{
    assert_no_call_is_replayed(*state);
}

/* The next packet of a's, which b does not get. */
static struct packet *intercept(struct rig *rig)
{
    rig_lose_once(rig, "a SEALED");
    rig_transfer(rig, 24);
    rig_run(rig, 20 * MICROSECOND);
    rig->nodes[A].away_until = rig->world.now + SECOND;
    return last_packet(rig, "a SEALED");
}

static void packet__with_any_bit_changed_is_counted_and_dropped(void **state)
{
    struct rig *rig = connected(state);
    const struct packet *genuine = intercept(rig);
    const struct ips_counters *counters = rig_counters(rig, B);
    unsigned bits = 8 * (sizeof(genuine->header) + genuine->length), changed = 0;

    for (unsigned bit = 0; bit < bits; bit++) {
        struct packet *packet = packet_copy(genuine);

        ((uint8_t *)packet + offsetof(struct packet, header))[bit / 8] ^= 1 << bit % 8;
        if (header_wants_ack(&packet->header)) { /* which is the device's, and is never read */
            free(packet);
            continue;
        }
        inject(rig, packet);
        assert_int_equal(counters->forgeries + counters->replays + counters->strays, ++changed);
    }
    assert_int_equal(rig_count(rig, "b SEALED"), 0);
    inject(rig, packet_copy(genuine));
    rig_assert_delivered(rig);
    rig_run(rig, SECOND);
    assert_connection_stands(rig);
}

static void packet__that_is_replayed_or_reflected_is_counted_and_dropped(void **state)
{
    struct rig *rig = connected(state);
    const struct packet *genuine = intercept(rig);
    struct packet *reflected = packet_copy(genuine);

    inject(rig, packet_copy(genuine));
    inject(rig, packet_copy(genuine));
    assert_int_equal(rig_counters(rig, B)->replays, 1);
    assert_int_equal(rig_counters(rig, B)->duplicates, 0);
    reflected->to = genuine->from;
    reflected->header.word[WORD_CONN] = genuine->header.sender;
    inject(rig, reflected);
    rig_run(rig, SECOND);
    assert_int_equal(rig_counters(rig, A)->forgeries, 1);
    assert_connection_stands(rig);
}

static struct seal *seal_at(struct rig *rig, enum side side)
{
    struct sealer *sealer = rig->nodes[side].ips->sealer;

    return sealer->find(sealer, conn_at(rig, side)->xfer.flow.id);
}

static void keys__change_within_a_run_and_late_packets_still_open(void **state)
{
    struct rig *rig = connected(state);

    for (uint32_t epoch = 1; epoch < 9; epoch += 3) {
        seal_at(rig, A)->next_count = ((epoch + UINT64_C(1)) << WIRE_EPOCH_SHIFT) - 3;
        rig_script(rig, "a SEALED", FATE_LATE, 2);
        rig_transfer(rig, 10000);
        rig_run_until_idle(rig);
        assert_int_equal(last_packet(rig, "a SEALED")->header.word[WORD_KEY_EPOCH], epoch + 1);
    }
    assert_int_equal(rig_counters(rig, B)->forgeries + rig_counters(rig, B)->replays, 0);
    assert_connection_stands(rig);
}

static void window__takes_a_packet_that_thousands_have_overtaken(void **state)
{
    struct rig *rig = connected(state);
    const struct packet *late = intercept(rig);

    rig_run(rig, SECOND);
    rig_transfer(rig, 3 * MIB);
    rig_run(rig, 50 * MILLISECOND);
    rig_assert_delivered(rig);
    inject(rig, packet_copy(late));
    assert_int_equal(rig_counters(rig, B)->duplicates, 1);
    assert_int_equal(rig_counters(rig, B)->replays, 0);
    for (unsigned i = 0; i < 3; i++) {
        rig_run(rig, SECOND);
        node_poll(&rig->nodes[B]);
    }
    assert_null(seal_at(rig, B)->window.gaps);
}

static void reset__answers_a_close(void **state)
{
    struct rig *rig = connected(state);

    rig_disconnect(rig, A);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a SEALED; b RESET");
    assert_false(ips_has_connections(rig->nodes[A].ips) || ips_has_connections(rig->nodes[B].ips));
}

static void reset__comes_from_a_new_endpoint_at_the_same_address(void **state)
{
    struct rig *rig = connected(state);
    struct rig_request *send = rig_send_synchronously(rig, A, 8);

    rig_restart(rig, B, rig->specs[B].seed + 1);
    rig_run(rig, 100 * MILLISECOND);
    assert_string_equal(rig_log(rig), "a SEALED; a SEALED; b RESET");
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

/* Draws a RESET with @query from its receiver, and gives its token to a as if b had sent it. */
static void pass_token_to_a(struct rig *rig, struct packet *query, const char *answer)
{
    inject(rig, query);
    struct packet *reset = packet_copy(last_packet(rig, answer));

    reset->from = rig->nodes[B].devices[0]->hal.locator;
    reset->to = rig->nodes[A].devices[0]->hal.locator;
    header_set_cookie(&reset->header, conn_at(rig, A)->xfer.flow.cookie);
    reset->header.word[WORD_CONN] = conn_at(rig, A)->xfer.flow.id;
    reset->header.word[WORD_SENDER_ID] = conn_at(rig, B)->xfer.flow.id;
    inject(rig, reset);
}

static void reset__token_cannot_be_had_for_a_connection_that_stands(void **state)
{
    struct rig *rig = connected(state);
    struct node_spec spec = node_spec_default(2, personality_udp());
    static struct node third;

    flow_probe(conn_flow(conn_at(rig, A), 0));
    rig_run_until_idle(rig);
    const struct packet *probe = last_packet(rig, "a SEALED");
    struct packet *query = packet_copy(probe);

    query->payload[0]++;
    inject(rig, query);
    assert_int_equal(rig_count(rig, "b RESET"), 0);
    for (unsigned word = WORD_CONN; word <= WORD_COOKIE; word += WORD_COOKIE - WORD_CONN) {
        query = packet_copy(probe);
        query->header.word[word]++;
        pass_token_to_a(rig, query, "b RESET");
    }
    spec.secret = secret;
    node_open(&third, &rig->world, &spec);
    query = packet_copy(probe);
    query->to = third.devices[0]->hal.locator;
    pass_token_to_a(rig, query, "c RESET");
    node_close(&third);
    assert_true(rig_counters(rig, A)->forgeries >= 3);
    assert_connection_stands(rig);
}

static void reset__is_not_sent_by_a_caller_that_awaits_its_accept(void **state)
{
    struct rig *rig = with_keys(state);

    rig_script(rig, "b ACCEPT", FATE_LOST, 3);
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, 100 * MICROSECOND);
    flow_probe(conn_flow(conn_at(rig, B), 0));
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "a RESET"), 0);
    assert_connection_stands(rig);
}

static void bounce__explains_a_silence_but_ends_nothing(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a SEALED", FATE_REJECTED, RIG_ALWAYS);
    rig_receive(rig, B, 8);
    rig_send_synchronously(rig, A, 8);
    rig_run(rig, 30 * SECOND);
    assert_int_equal(ips_net_error(rig_peer(rig, A)).kind, NET_ERROR_CLOSED_PORT);
    rig_end_script(rig);
    rig_run(rig, 2 * SECOND);
    assert_connection_stands(rig);
}

static void bounce__of_a_call_counts_as_a_refusal(void **state)
{
    struct rig *rig = with_keys(state);

    rig_open(rig);
    node_close(&rig->nodes[B]);
    rig_call(rig, A);
    rig_run(rig, 2 * SECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_CONNECTING);
    rig_run(rig, 300 * MILLISECOND);
    assert_int_equal(rig_peer(rig, A)->error, STATUS_UNREACHABLE);
}

static void sealing__adds_at_most_256_bytes_to_a_connection(void **state)
{
    struct rig *rig = with_keys(state);

    rig->specs[B].secret = NULL;
    rig_open(rig);
    assert_in_range(rig->nodes[A].ips->conn_bytes - rig->nodes[B].ips->conn_bytes, 1, 256);
}

RIG_GROUP("sealing", RIG_TEST(sealing__hides_every_message_over_udp),
          RIG_TEST(sealing__hides_every_message_on_two_adapters),
          RIG_TEST(sealing__fits_a_narrow_path),
          RIG_TEST(sealing__is_not_misled_by_a_probe_without_its_padding),
          RIG_TEST(refusal__of_another_secret_stands_after_two_seconds),
          RIG_TEST(refusal__of_another_job_key_does_too),
          RIG_TEST(refusal__by_a_listener_without_a_key_does_too),
          RIG_TEST(refusal__of_a_caller_without_a_key_is_prompt),
          RIG_TEST(refusal__is_forgotten_at_a_valid_answer),
          RIG_TEST(proof__covers_every_byte_of_a_hello),
          RIG_TEST(replay__of_a_call_makes_no_connection_once_its_peer_is_freed),
          RIG_TEST(replay__of_a_call_makes_none_without_a_key_either),
          RIG_TEST(packet__with_any_bit_changed_is_counted_and_dropped),
          RIG_TEST(packet__that_is_replayed_or_reflected_is_counted_and_dropped),
          RIG_TEST(keys__change_within_a_run_and_late_packets_still_open),
          RIG_TEST(window__takes_a_packet_that_thousands_have_overtaken),
          RIG_TEST(reset__answers_a_close),
          RIG_TEST(reset__comes_from_a_new_endpoint_at_the_same_address),
          RIG_TEST(reset__token_cannot_be_had_for_a_connection_that_stands),
          RIG_TEST(reset__is_not_sent_by_a_caller_that_awaits_its_accept),
          RIG_TEST(bounce__explains_a_silence_but_ends_nothing),
          RIG_TEST(bounce__of_a_call_counts_as_a_refusal),
          RIG_TEST(sealing__adds_at_most_256_bytes_to_a_connection))
