#include "udp_rig.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

uint8_t data[DATA_BYTES];

int fill_data(void **state)
{
    uint64_t random = 1;

    (void)state;
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = 1 + random_below(&random, UINT8_MAX);
    return 0;
}

struct config on_loopback(void)
{
    struct config config;

    config_preset(&config);
    memcpy(config.udp_interface, "lo", sizeof("lo"));
    return config;
}

enum status open_one(const struct config *config, struct hal **hal, struct failure *why)
{
    struct hal *rails[HAL_MAX_RAILS] = { 0 };
    unsigned count;
    enum status error = udp_open(config, rails, &count, why);

    assert_int_equal(count, !error);
    *hal = rails[0];
    return error;
}

struct hal *open_device(bool offload)
{
    struct config config = on_loopback();
    struct hal *hal = NULL;
    struct failure why;

    config.udp_offload = offload;
    assert_int_equal(open_one(&config, &hal, &why), STATUS_OK);
    return hal;
}

uint64_t locate(struct hal *from, const struct hal *to)
{
    struct hal_link link;

    return hal_locate(from, to->addresses, &link);
}

struct sockaddr_in loopback_address(uint16_t port)
{
    return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
}

int hold_port(uint16_t *port)
{
    struct sockaddr_in address = loopback_address(*port);
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (bind(fd, (struct sockaddr *)&address, length) ||
        getsockname(fd, (struct sockaddr *)&address, &length)) {
        close(fd);
        return -1;
    }
    *port = ntohs(address.sin_port);
    return fd;
}

struct hal_header header_for(uint32_t psn, bool wants_ack, uint32_t offset)
{
    struct hal_header header = { .opcode = 0xc1, .sender = 7, .word = { 1, 2, 3, 4, 5, 6 } };

    header_set_cookie(&header, 0x0123456789abcdef);
    header_set_psn(&header, psn, wants_ack);
    header.word[HAL_OFFSET_WORD] = offset;
    return header;
}

void send_packet(struct hal *from, uint64_t locator, uint32_t psn, uint32_t length)
{
    struct hal_header header = header_for(psn, false, 0);

    assert_true(from->ops->send(from, from->ops->route(from, locator, 0, 0), &header,
                                length ? data + 1 : NULL, length));
}

struct hal_packet next_packet(struct hal *hal)
{
    uint64_t deadline = clock_now() + DEADLINE;
    struct hal_packet packet;

    while (!hal->ops->receive(hal, &packet, 1)) {
        uint64_t limit = hal->ops->prepare_sleep(hal);

        fd_wait(&(struct pollfd){ .fd = hal->fd, .events = POLLIN }, 1, MIN(limit, DEADLINE));
        assert_true(clock_now() < deadline);
    }
    return packet;
}

struct hal_packet expect_packet(struct hal *hal, struct hal_header header, const uint8_t *payload,
                                uint32_t length)
{
    static const uint8_t zeroes[PADDING];
    struct hal_packet packet = next_packet(hal);

    assert_int_equal(packet.status, HAL_RECEIVED);
    assert_int_equal((uintptr_t)packet.header % alignof(uint64_t), 0);
    assert_memory_equal(packet.header, &header, sizeof(header));
    assert_in_range(packet.length, length, length + PADDING - 1);
    assert_int_equal(memcmp(packet.payload, payload, length), 0);
    assert_memory_equal(packet.payload + length, zeroes, packet.length - length);
    return packet;
}

void expect_nothing(struct hal *hal)
{
    struct hal_packet packet;

    assert_int_equal(hal->ops->receive(hal, &packet, 1), 0);
    assert_int_equal(hal->ops->prepare_sleep(hal), NEVER);
}

void open_both_families(const char *list, bool offload, struct hal *rails[HAL_MAX_RAILS])
{
    struct config config = on_loopback();
    struct failure why;
    unsigned count;

    memcpy(config.udp_interface, list, strlen(list) + 1);
    config.udp_offload = offload;
    assert_int_equal(udp_open(&config, rails, &count, &why), STATUS_OK);
    if (count == 1) { /* this host has no IPv6 */
        rails[0]->ops->close(rails[0]);
        skip();
    }
    assert_int_equal(count, 2);
    assert_int_equal(rails[0]->addresses->port, rails[1]->addresses->port);
}

void need_option(int level, int name)
{
    int fd = socket(AF_INET, SOCK_DGRAM, 0), on = 1;
    int result = setsockopt(fd, level, name, &on, sizeof(on));

    close(fd);
    if (result)
        skip();
}
