/* UDP devices on loopback, and packets with known contents. */
#pragma once

#include "support/unit.h"

#include "base/system.h"
#include "hal_udp/udp.h"

#include <netinet/in.h>

enum { DATA_BYTES = 256 * KIB, PADDING = 8 };

#define DEADLINE (60 * SECOND)

extern uint8_t data[DATA_BYTES];

int fill_data(void **state);
struct config on_loopback(void);
enum status open_one(const struct config *config, struct hal **hal, struct failure *why);
struct hal *open_device(bool offload);
uint64_t locate(struct hal *from, const struct hal *to);
struct sockaddr_in loopback_address(uint16_t port);

/* A plain socket on @port, which is set if it was 0; or -1. */
int hold_port(uint16_t *port);

/* QEMU's user mode lacks some, and the device does without them there. */
void need_option(int level, int name);

struct hal_header header_for(uint32_t psn, bool wants_ack, uint32_t offset);
void send_packet(struct hal *from, uint64_t locator, uint32_t psn, uint32_t length);

/* Sleeps as the library does, so a missed wake-up shows as the deadline passing. */
struct hal_packet next_packet(struct hal *hal);

struct hal_packet expect_packet(struct hal *hal, struct hal_header header, const uint8_t *payload,
                                uint32_t length);
void expect_nothing(struct hal *hal);

/* Each list opens 127.0.0.1 and ::1, in its own order. */
void open_both_families(const char *list, bool offload, struct hal *rails[HAL_MAX_RAILS]);
