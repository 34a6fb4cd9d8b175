/* The key schedule, the key file, one sealed packet, and the replay window.  The known answers were
 * worked out from docs/protocol.md with Python's hmac and cryptography modules. */
#include "ptl_ips/path/filter.h"
#include "ptl_ips/path/seal.h"
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIGITS "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define PROOF "a57a527d384659e68190bf63e77710da5cdc09c0aa3e9db4be8b1d4269d6a52b"

enum { SKIPPED = 77 };

static const uint8_t job_key[JOB_KEY_BYTES] = "a job's own key";
static struct keyring *keyring;
static struct failure why;

static void assert_hex(const void *bytes, size_t length, const char *expected)
{
    char text[256] = "";

    for (size_t i = 0; i < length; i++)
        snprintf(text + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    assert_string_equal(text, expected);
}

static void assert_known_proof(const struct keyring *prover)
{
    uint8_t proof[HMAC_BYTES];

    assert_true(keyring_prove(prover, BYTES_OF("hello"), proof));
    assert_hex(proof, sizeof(proof), PROOF);
}

static struct conn_secret known_secret(void)
{
    struct transcript transcript = { { { 1, 2 }, { 3, 4 } }, { 5, 6 }, { 7, 8 } };
    struct conn_secret secret;

    assert_true(keyring_derive(keyring, &transcript, &secret));
    return secret;
}

static void assert_packet_key(enum role sender, uint32_t epoch, const char *expected)
{
    struct conn_secret secret = known_secret();
    struct packet_key key;

    assert_true(packet_key_derive(&secret, sender, epoch, &key));
    assert_hex(&key, sizeof(key), expected);
}

static void schedule__gives_the_known_answers(void **state)
{
    struct conn_secret secret = known_secret();
    uint8_t token[RESET_TOKEN_BYTES];

    (void)state;
    assert_known_proof(keyring);
    assert_true(keyring_reset_token(keyring, 0x0a0000010401, 7, 0x1122334455667788, token));
    assert_hex(token, sizeof(token), "c066df48ed76b2a6a6984e423172c6a8");
    assert_hex(&secret, sizeof(secret),
               "85cf548ec1be78fa29aeea0ab90a9babf4c3001924634f6cb062ed7a51327a89"
               "45354d504182cbab");
    assert_packet_key(CALLER, 1, "343d84833657c31cd72645c605d59328c0eb511d038e62c6a5c6f71e");
    assert_packet_key(LISTENER, 1, "5ad748aa4be97b7353a3b968b52a7125c5515b277582aff5a472a1a4");
    assert_packet_key(CALLER, 2, "1c458b6f348297554ff3865d85fc55471bb504822bb4ccf069ba19ae");
}

static struct seal seal;
static unsigned sent_count;

static struct seal *find_seal(struct sealer *sealer, uint32_t id)
{
    (void)sealer;
    return id == 7 ? &seal : NULL;
}

static bool expect_known_packet(struct hal *hal, uint64_t route, const struct hal_header *header,
                                const void *payload, uint32_t length)
{
    (void)hal, (void)route;
    assert_hex(header, sizeof(*header),
               "0000000000000000cf00000000000000003fffc00000000007000000"
               "080000000100000045354d504182cbab000000000000000000000000");
    assert_hex(payload, length,
               "97ebc3d4c725a6502b0abcde8ea74e7706d8d7cccc736f6af09ce7ab"
               "5fec4ebaf73336f8fc45ff58ea59b4760ff07213af9847209f59e5f9");
    sent_count++;
    return true;
}

static void filter__seals_the_known_packet_and_none_without_keys(void **state)
{
    struct hal device = { .ops = &(struct hal_ops){ .send = expect_known_packet },
                          .caps = { .short_mtu = 1408, .granule = 16, .has_cookies = true } };
    struct hal_header header = {
        .opcode = OP_EAGER, .kdeth = 0x12345, .sender = 7, .word = { 8, 11, 12, 13, 14, 15, 16 }
    };
    struct conn_secret secret = known_secret();
    static struct sealer sealer;

    (void)state;
    sealer_init(&sealer, find_seal);
    seal_init(&seal, &secret, CALLER);
    struct hal *hal = seal_wrap(&device, &sealer, NULL);

    header_set_psn(&header, 5, true);
    assert_true(hal->ops->send(hal, 0, &header, "message", 7));
    seal.next_count = UINT64_C(1) << (32 + WIRE_EPOCH_SHIFT);
    assert_true(hal->ops->send(hal, 0, &header, "message", 7));
    header.sender++;
    assert_true(hal->ops->send(hal, 0, &header, "message", 7));
    assert_int_equal(sent_count, 1);
    filters_close(hal);
    sealer_fini(&sealer);
}

static enum status read_file(const char *text, mode_t mode)
{
    char path[] = "/tmp/anypsm-key-XXXXXX";
    int fd = mkstemp(path);
    struct keyring *read;

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    assert_int_equal(fchmod(fd, mode) | close(fd), 0);
    enum status error = keyring_read(path, job_key, &read, &why);

    unlink(path);
    if (error) {
        assert_non_null(strstr(why.text, "PSM2_KEY_FILE=/tmp/anypsm-key-"));
        assert_null(strstr(why.text, "0405060708"));
    } else {
        assert_known_proof(read);
        keyring_destroy(read);
    }
    return error;
}

static void key_file__ignores_surrounding_space_and_case(void **state)
{
    (void)state;
    assert_int_equal(read_file(DIGITS, 0600), STATUS_OK);
    assert_int_equal(read_file("\n \t" DIGITS " \r\n\n", 0400), STATUS_OK);
    assert_int_equal(
        read_file("000102030405060708090A0B0C0D0E0F101112131415161718191A1b1C1D1E1F\n", 0600),
        STATUS_OK);
}

static void key_file__refuses_anything_else(void **state)
{
    char long_text[4 * KIB];
    const char *const texts[] = {
        "",
        " \n",
        &DIGITS[1],
        DIGITS "0",
        "0x" DIGITS,
        DIGITS "\n" DIGITS,
        "0001020304050607 8090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f",
        "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1g",
        "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1\x11",
        long_text,
    };

    (void)state;
    snprintf(long_text, sizeof(long_text), "%s%3000s", DIGITS, "x");
    for (unsigned i = 0; i < ARRAY_SIZE(texts); i++) {
        assert_int_equal(read_file(texts[i], 0600), STATUS_INVALID);
        assert_non_null(strstr(why.text, "64 hexadecimal digits"));
    }
}

static void key_file__refuses_one_that_others_can_use(void **state)
{
    (void)state;
    for (mode_t bit = 1; bit < 0100; bit *= 2) {
        assert_int_equal(read_file(DIGITS, 0600 | bit), STATUS_INVALID);
        assert_non_null(strstr(why.text, "chmod 600"));
    }
}

static void key_file__must_be_a_file(void **state)
{
    struct keyring *read;

    (void)state;
    assert_int_equal(keyring_read("/nonexistent/key", job_key, &read, &why), STATUS_INVALID);
    assert_non_null(strstr(why.text, "copy the job's key file"));
    assert_int_equal(keyring_read("/", job_key, &read, &why), STATUS_INVALID);
    assert_non_null(strstr(why.text, "not a regular file"));
    assert_int_equal(keyring_read(DIGITS, job_key, &read, &why), STATUS_INVALID);
    assert_null(strstr(why.text, "0405060708"));
}

enum { COUNTS = 4 * REPLAY_DEPTH };

/* Mostly in order, with gaps and late packets on every scale. */
static uint64_t choose_count(uint64_t *random, uint64_t next)
{
    uint32_t kind = random_below(random, 1000);
    uint32_t distance = random_below(random, 2U << random_below(random, kind ? 6 : 17));

    if (kind < 100)
        return next + distance;
    distance = random_below(random, 2U << random_below(random, 19));
    return kind < 500 ? next - MIN(next, distance) : next;
}

static void check_window(uint64_t seed, bool is_starved)
{
    static bool seen[COUNTS];
    struct replay_window window = { 0 };
    struct list bitmaps;
    uint64_t count;

    list_init(&bitmaps);
    memset(seen, 0, sizeof(seen));
    while ((count = choose_count(&seed, window.next)) < COUNTS) {
        bool is_new = replay_is_new(&window, count);

        if (seen[count] || !is_starved)
            assert_int_equal(is_new, !seen[count] && count + REPLAY_DEPTH >= window.next);
        if (is_starved && !random_below(&seed, 3000))
            replay_age(&bitmaps);
        memory_refuse(0, is_starved && random_below(&seed, 500));
        if (is_new)
            replay_note(&window, count, &bitmaps);
        memory_restore();
        seen[count] |= is_new;
    }
    replay_fini(&window);
    assert_true(list_is_empty(&bitmaps));
}

static void replay__takes_each_count_once_however_deep_within_the_window(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++)
        check_window(seed, false);
}

static void replay__never_takes_one_twice_for_lack_of_memory(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++)
        check_window(seed, true);
}

static void replay__frees_its_bitmap_after_a_whole_period_without_a_gap(void **state)
{
    struct replay_window window = { 0 };
    struct list bitmaps;

    (void)state;
    list_init(&bitmaps);
    replay_note(&window, 0, &bitmaps);
    assert_null(window.gaps);
    replay_note(&window, 2, &bitmaps);
    replay_age(&bitmaps);
    assert_true(replay_is_new(&window, 1));
    replay_age(&bitmaps);
    assert_null(window.gaps);
    assert_false(replay_is_new(&window, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedule__gives_the_known_answers),
        cmocka_unit_test(filter__seals_the_known_packet_and_none_without_keys),
        cmocka_unit_test(key_file__ignores_surrounding_space_and_case),
        cmocka_unit_test(key_file__refuses_anything_else),
        cmocka_unit_test(key_file__refuses_one_that_others_can_use),
        cmocka_unit_test(key_file__must_be_a_file),
        cmocka_unit_test(replay__takes_each_count_once_however_deep_within_the_window),
        cmocka_unit_test(replay__never_takes_one_twice_for_lack_of_memory),
        cmocka_unit_test(replay__frees_its_bitmap_after_a_whole_period_without_a_gap),
    };
    uint8_t secret[SECRET_BYTES];

    for (unsigned i = 0; i < SECRET_BYTES; i++)
        secret[i] = i;
    if (keyring_create(secret, job_key, &keyring, &why)) {
        puts(why.text);
        return strstr(why.text, "neither can be loaded") ? SKIPPED : 1;
    }
    puts(crypto_version());
    return cmocka_run_group_tests(tests, NULL, NULL);
}
