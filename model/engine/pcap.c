#include "pcap.h"
#include "base.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>

enum { LINKTYPE_ERF = 197, ERF_OMNI_PATH = 29, ERF_VARYING_LENGTH = 4 };

struct file_header {
    uint32_t magic;
    uint16_t major, minor;
    uint32_t zone, accuracy, longest, link_type;
};

struct record_header {
    uint32_t seconds, microseconds, kept, length;
};

struct erf_header {
    uint64_t time; /* seconds, with 32 bits of fraction */
    uint8_t type, flags;
    uint16_t record_length, lost, wire_length;
};

static FILE *capture;

void pcap_open(const char *path)
{
    struct file_header header = { 0xa1b2c3d4, 2, 4, 0, 0, UINT16_MAX, LINKTYPE_ERF };

    capture = fopen(path, "we");
    if (!capture || fwrite(&header, sizeof(header), 1, capture) != 1 || fflush(capture))
        die("cannot write %s: %s", path, strerror(errno));
}

void pcap_record(const struct packet *packet)
{
    static const uint8_t icrc[ICRC_BYTES];
    struct timespec time;

    if (!capture)
        return;
    clock_gettime(CLOCK_REALTIME, &time);

    unsigned wire = HEADER_BYTES + packet->length + ICRC_BYTES;
    unsigned length = sizeof(struct erf_header) + wire;
    struct record_header record = { time.tv_sec, time.tv_nsec / MICROSECOND, length, length };
    struct erf_header erf = {
        .time = htole64((uint64_t)time.tv_sec << 32 | ((uint64_t)time.tv_nsec << 32) / SECOND),
        .type = ERF_OMNI_PATH,
        .flags = ERF_VARYING_LENGTH,
        .record_length = htobe16(length),
        .wire_length = htobe16(wire),
    };

    fwrite(&record, sizeof(record), 1, capture);
    fwrite(&erf, sizeof(erf), 1, capture);
    fwrite(packet->header + PBC_BYTES, HEADER_BYTES, 1, capture);
    fwrite(packet->payload, 1, packet->length, capture);
    fwrite(icrc, sizeof(icrc), 1, capture);
}

void pcap_close(void)
{
    if (capture && (ferror(capture) || fclose(capture)))
        die("the capture is incomplete: %s", strerror(errno));
}
