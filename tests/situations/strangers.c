/* Strangers, and peers that are not compatible. All datagrams go to the case's own endpoints. */
#include <inttypes.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "support.h"

enum { STRANGER = 2, HEADER = 56, DATAGRAM = 9000 };

/* The stranger and rank 0 refuse each other, and ranks 0 and 1 are none the worse. */
static void keep_the_stranger_out(struct rank *rank, const psm2_uuid_t key, psm2_error_t refusal)
{
    psm2_epconn_t connection;

    start_library();
    OK(psm2_ep_open(key, NULL, &rank->ep, &rank->epids[rank->index]));
    OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &rank->mq));
    board->epids[rank->index] = rank->epids[rank->index];
    barrier_away(rank);
    if (rank->index != 1) {
        const psm2_epid_t other = board->epids[STRANGER - rank->index];

        EQUAL(try_connect(rank, other, LONG_TIMEOUT), refusal);
        EQUAL(psm2_ep_epid_lookup2(rank->ep, other, &connection), PSM2_EPID_UNKNOWN);
    }
    barrier(rank);
    if (rank->index != STRANGER) {
        rank->peers[!rank->index] = connect_epid(rank->ep, board->epids[!rank->index]);
        exchange(rank, 1);
    }
    leave(rank);
}

CASE(stranger_with_another_job_key, 3, BARE)
{
    psm2_uuid_t key;

    memcpy(key, board->key, sizeof(key));
    key[sizeof(key) - 1] ^= rank->index == STRANGER;
    keep_the_stranger_out(rank, key, PSM2_EPID_INVALID_UUID_KEY);
}

CASE(stranger_with_another_uid, 3, BARE)
{
    if (rank->index == STRANGER)
        become_user(NOBODY);
    keep_the_stranger_out(rank, board->key, PSM2_EPID_INVALID_CONNECT);
}

CASE(stranger_on_another_hal, 1, 0)
{
    const psm2_epid_t on_omni_path = rank->epids[0] | UINT64_C(3) << 62;

    EQUAL(try_connect(rank, on_omni_path, LONG_TIMEOUT), PSM2_EPID_INVALID_NODE);
    check_contains(last_error, "PSM2_HAL");
}

/* It stands at a closed endpoint's address, raises the version in a hello, and passes that on.
 * So a real endpoint sees a caller of another version, and the caller sees its answer.
 */
struct relay {
    int socket;
    psm2_epid_t target;
};

static socklen_t listener_of(psm2_epid_t epid, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           sprintf(address->sun_path + 1, "anypsm/%016" PRIx64, epid);
}

static void *relay_within_the_host(void *argument)
{
    const struct relay *relay = argument;
    const int caller = accept(relay->socket, NULL, NULL), next = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    struct sockaddr_un address;
    const socklen_t size = listener_of(relay->target, &address);
    uint8_t hello[256];
    ssize_t length = recv(caller, hello, sizeof(hello), 0);

    CHECK(length > 0);
    hello[0]++;
    EQUAL(connect(next, (struct sockaddr *)&address, size), 0);
    EQUAL(send(next, hello, length, 0), length);
    length = recv(next, hello, sizeof(hello), 0);
    EQUAL(send(caller, hello, length, 0), length);
    close(caller);
    close(next);
    return NULL;
}

static void send_datagram(int socket, psm2_epid_t to, const void *bytes, size_t length)
{
    struct sockaddr_in address;

    address_of_epid(to, &address);
    EQUAL(address.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
    EQUAL(sendto(socket, bytes, length, 0, (struct sockaddr *)&address, sizeof(address)), length);
}

static void *relay_over_udp(void *argument)
{
    const struct relay *relay = argument;
    uint8_t hello[DATAGRAM];
    const ssize_t length = recv(relay->socket, hello, sizeof(hello), 0);

    CHECK(length > HEADER);
    hello[HEADER]++;
    send_datagram(relay->socket, relay->target, hello, length);
    return NULL;
}

static int take_the_address_of(psm2_epid_t epid)
{
    const bool local = settings.transport == OVER_SHM;
    const int fd = local ? socket(AF_UNIX, SOCK_SEQPACKET, 0) : socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_un name;
    struct sockaddr_in address;
    const socklen_t size = listener_of(epid, &name);

    address_of_epid(epid, &address);
    if (local)
        CHECK(!bind(fd, (struct sockaddr *)&name, size) && !listen(fd, 1));
    else
        EQUAL(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    return fd;
}

CASE(stranger_with_another_version, 2, 0)
{
    struct rank closed = *rank;
    pthread_t thread;

    if (rank->index == 0) {
        use_one_port();
        open_private(&closed);
        close_endpoint(&closed);
        struct relay relay = { take_the_address_of(closed.epids[0]), rank->epids[1] };

        EQUAL(pthread_create(
                  &thread, NULL,
                  settings.transport == OVER_SHM ? relay_within_the_host : relay_over_udp, &relay),
              0);
        EQUAL(try_connect(rank, closed.epids[0], LONG_TIMEOUT), PSM2_EPID_INVALID_VERSION);
        check_contains(last_error, "version");
        EQUAL(pthread_join(thread, NULL), 0);
        close(relay.socket);
    }
    exchange(rank, 1);
}

CASE(shm_stranger_sends_garbage_to_the_listener, 2, 0)
{
    struct sockaddr_un address;
    const socklen_t size = listener_of(rank->epids[!rank->index], &address);
    uint8_t garbage[200];

    for (size_t length = 0; length < sizeof(garbage); length++) {
        const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

        pattern_fill(garbage, length, settings.seed + length);
        EQUAL(connect(fd, (struct sockaddr *)&address, size), 0);
        if (length)
            EQUAL(send(fd, garbage, length, 0), length);
        close(fd);
    }
    exchange(rank, 1);
    check_nothing_waits(rank);
}

static long counter_in(const char *output, const char *name)
{
    check_contains(output, name);
    return strtol(strstr(output, name) + strlen(name) + 1, NULL, 10);
}

/* Rank 0 closes with its counters on show. */
static long count_dropped(struct rank *rank)
{
    barrier(rank);
    capture_begin();
    close_endpoint(rank);
    const char *output = capture_end();

    OK(psm2_finalize());
    return counter_in(output, " strays") + counter_in(output, " damaged") +
           counter_in(output, " duplicates");
}

static void check_unharmed(struct rank *rank, long unwanted)
{
    check_nothing_waits(rank);
    barrier(rank);
    exchange_all_kinds(rank, 2);
    const long dropped = count_dropped(rank);

    note("%ld were counted, of %ld", dropped, unwanted);
    CHECK(dropped >= unwanted);
}

CASE(udp_stranger_garbage_is_counted_and_dropped, 2, BARE)
{
    enum { DATAGRAMS = 2000, OPCODE = 8 };
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    uint64_t random = settings.seed;
    uint8_t garbage[DATAGRAM];

    set("PSM2_COUNTERS", "1");
    join(rank);
    for (int i = 0; i < DATAGRAMS; i++) {
        const size_t length = i % 2 ? next_random(&random) % DATAGRAM : i % 256U / 8 * 8;

        pattern_fill(garbage, DATAGRAM, next_random(&random));
        garbage[OPCODE] |= 0xc0; /* one of the library's, as often as not */
        garbage[OPCODE] = i % 16 < 2 ? 0xbf : garbage[OPCODE]; /* with a short header */
        send_datagram(fd, rank->epids[rank->index], garbage, length);
        progress(rank);
    }
    close(fd);
    check_unharmed(rank, DATAGRAMS);
}

struct recording {
    int socket, count, sequenced;
    size_t lengths[200];
    uint8_t datagrams[200][DATAGRAM];
};

static bool is_sequenced(const uint8_t *datagram)
{
    enum { OPCODE = 8, FIRST_UNSEQUENCED = 0xd0 };

    return datagram[OPCODE] < FIRST_UNSEQUENCED;
}

static int find_socket(psm2_epid_t epid)
{
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in address = { 0 };
        socklen_t length = sizeof(address);

        if (!getsockname(fd, (struct sockaddr *)&address, &length) &&
            address.sin_family == AF_INET && ntohs(address.sin_port) == psm2_epid_port(epid))
            return fd;
    }
    FAIL("the endpoint has no socket");
}

/* Makes a pass if a datagram is waiting, after taking a copy of it. */
static void record(struct rank *rank, struct recording *recording)
{
    const int at = recording->count;
    const ssize_t length = recv(recording->socket, recording->datagrams[at], DATAGRAM, MSG_PEEK);

    if (length <= 0)
        return;
    const bool sequenced = is_sequenced(recording->datagrams[at]);

    if (at < (sequenced ? COUNT(recording->lengths) - 1 : COUNT(recording->lengths) / 2)) {
        recording->lengths[at] = length;
        recording->sequenced += sequenced;
        recording->count++;
    }
    progress(rank);
}

/* The background thread may get to a datagram first, so it goes on until enough are recorded. */
static void converse(struct rank *rank, struct recording *recording)
{
    enum { MESSAGES = 3 * KINDS };

    if (rank->index == 1)
        connect_rank(rank, 0);
    for (int i = 0; !board->counters[1] || i < board->counters[1]; i++) {
        struct message message = synchronous(numbered(i, kind_lengths[i % (KINDS - 1)]));
        struct transfer *transfer =
            rank->index ? start_send(rank, 0, i % 2 ? message : numbered(i, message.length))
                        : post_for(rank, ANY_RANK, message);
        psm2_mq_status2_t status;

        if (rank->index) {
            finish_send(transfer);
            while (board->counters[0] <= i)
                progress(rank);
            continue;
        }
        while (psm2_mq_test2(&transfer->req, &status))
            record(rank, recording);
        connect_rank(rank, 1);
        verify_receive(transfer, &status, rank->peers[1], message);
        if (i + 1 >= MESSAGES && recording->sequenced >= MESSAGES)
            board->counters[1] = i + 1;
        board->counters[0]++;
    }
}

/* The recording has the handshake too. Its handshakes and reports are harmless, and not counted. */
CASE(udp_stranger_replays_are_counted_and_dropped, 2, BARE)
{
    static struct recording recording;
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    long sequenced = 0;

    set("PSM2_COUNTERS", "1");
    set("PSM2_UDP_OFFLOAD", "0");
    start_library();
    open_endpoint(rank);
    recording.socket = find_socket(rank->epids[rank->index]);
    converse(rank, &recording);
    barrier(rank);
    for (int i = 0; i < 3 * recording.count; i++) {
        const int at = i % recording.count;

        send_datagram(fd, rank->epids[0], recording.datagrams[at], recording.lengths[at]);
        sequenced += is_sequenced(recording.datagrams[at]);
        progress(rank);
    }
    close(fd);
    CHECK(rank->index || sequenced);
    check_unharmed(rank, sequenced);
}
