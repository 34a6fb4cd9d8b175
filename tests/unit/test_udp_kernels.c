/* The UDP device on loopback, with its calls failing as they do on older kernels. */
#include "support/unit.h"

#include "base/system.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <sys/syscall.h>

enum {
    IP_AND_UDP_HEADERS = 20 + 8,
    KERNEL_SEGMENTS = 64,
    FRAGMENT = 256, /* so small that the count of segments limits a datagram, and not its size */
    MOST_PACKETS = 130,
};

#define DEADLINE (60 * SECOND)

struct kernel {
    bool has_gso, has_gro;
    bool counts_headers;     /* against the limit on segments: before 5.16 */
    bool drops_lone_segment; /* before 5.4 */
};

static struct kernel kernel;
static unsigned segmented_packets, refusals;

int __real_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t length);
long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, void *b, long c, long d, long e, long f);

int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    if (level == IPPROTO_UDP &&
        ((name == UDP_SEGMENT && !kernel.has_gso) || (name == UDP_GRO && !kernel.has_gro))) {
        errno = ENOPROTOOPT;
        return -1;
    }
    return __real_setsockopt(fd, level, name, value, length);
}

static long send_segmented(long fd, struct msghdr *message)
{
    struct cmsghdr *control = message->msg_control;
    size_t length = message->msg_iov->iov_len;
    uint16_t segment;

    /* A kernel without GSO would ignore the request, and send one large datagram. */
    assert_true(kernel.has_gso);
    assert_int_equal(control->cmsg_type, UDP_SEGMENT);
    memcpy(&segment, CMSG_DATA(control), sizeof(segment));
    if (length + (kernel.counts_headers ? IP_AND_UDP_HEADERS : 0) >
        (size_t)segment * KERNEL_SEGMENTS) {
        refusals++;
        errno = EINVAL;
        return -1;
    }
    /* The kernel would lose it, and report success. */
    assert_false(kernel.drops_lone_segment && length <= segment);
    segmented_packets += (length + segment - 1) / segment;
    return __real_syscall(SYS_sendmsg, fd, message, 0);
}

long __wrap_syscall(long number, long a, void *b, long c, long d, long e, long f)
{
    return number == SYS_sendmsg ? send_segmented(a, b) : __real_syscall(number, a, b, c, d, e, f);
}

static struct hal *open_device(void)
{
    struct config config;
    struct hal *rails[HAL_MAX_RAILS];
    unsigned count;
    struct failure why;

    config_preset(&config);
    memcpy(config.udp_interface, "lo", sizeof("lo"));
    assert_int_equal(udp_open(&config, rails, &count, &why), STATUS_OK);
    return rails[0];
}

static void send_to_self(struct hal *hal, unsigned count)
{
    static uint8_t data[MOST_PACKETS * FRAGMENT];
    struct hal_header header = { .opcode = 0xc1 };
    uint64_t deadline = clock_now() + DEADLINE, random = count;
    struct hal_packet packet;

    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = random_next(&random);
    assert_true(hal->ops->send_bulk(
        hal, hal->locator, &(struct hal_bulk){ &header, data, count * FRAGMENT, FRAGMENT, 0 }));
    for (size_t i = 0; i < count; i++) {
        while (!hal->ops->receive(hal, &packet, 1)) {
            fd_wait(&(struct pollfd){ .fd = hal->fd, .events = POLLIN }, 1, SECOND);
            assert_true(clock_now() < deadline);
        }
        assert_int_equal(packet.status, HAL_RECEIVED);
        assert_int_equal(header_psn(packet.header), i);
        assert_int_equal(packet.length, FRAGMENT);
        assert_memory_equal(packet.payload, data + i * FRAGMENT, FRAGMENT);
    }
    assert_int_equal(hal->ops->receive(hal, &packet, 1), 0);
}

/* With GSO, only a packet that is left over may go without it. */
static void check_every_count(struct kernel version)
{
    kernel = version;
    struct hal *hal = open_device();

    for (unsigned count = 1; count <= MOST_PACKETS; count++) {
        segmented_packets = refusals = 0;
        send_to_self(hal, count);
        assert_int_equal(refusals, 0);
        assert_true(!kernel.has_gso || segmented_packets >= count - 1);
    }
    hal->ops->close(hal);
}

static void udp_send_bulk__works_without_gso_or_gro(void **state)
{
    (void)state;
    check_every_count((struct kernel){ 0 });
}

static void udp_send_bulk__keeps_gso_on_linux_4_18(void **state)
{
    (void)state;
    check_every_count(
        (struct kernel){ .has_gso = true, .counts_headers = true, .drops_lone_segment = true });
}

static void udp_send_bulk__keeps_gso_on_linux_5_14(void **state)
{
    (void)state;
    check_every_count((struct kernel){ .has_gso = true, .has_gro = true, .counts_headers = true });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(udp_send_bulk__works_without_gso_or_gro),
        cmocka_unit_test(udp_send_bulk__keeps_gso_on_linux_4_18),
        cmocka_unit_test(udp_send_bulk__keeps_gso_on_linux_5_14),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
