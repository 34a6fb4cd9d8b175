/* A bare user of the hfi1 device.  It takes no constant from the model, so that the two can
 * disagree.  Whatever is not the point of a test ends the process if it fails. */
#ifndef TESTS_MODEL_CLIENT_H
#define TESTS_MODEL_CLIENT_H

#include <endian.h>
#include <errno.h>
#include <rdma/hfi/hfi1_user.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#define BIT(n) (UINT64_C(1) << (n))
#define BITS(value, high, low) ((uint64_t)(value) >> (low) & (BIT((high) - (low) + 1) - 1))

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
/* Waits for the condition, with a generous deadline. */
#define AWAIT(condition)                              \
    for (unsigned waited = 0; !(condition); waited++) \
    pause_or_give_up(waited, #condition, __FILE__, __LINE__)

_Noreturn void fail(const char *text, const char *file, int line);
void pause_or_give_up(unsigned waited, const char *text, const char *file, int line);

enum { PAGE = 4096, VERSION = 0x60003, PKEY = 0x8001, HALTED = 1 << 11 };
enum { HEADER_TAIL = 0, HEADER_HEAD = 1, EAGER_HEAD = 3, FLOW_TABLE = 256 };

/* The PBC and the header, in the byte order of the wire. */
struct head {
    uint64_t pbc;
    uint16_t lane, dlid, dwords, slid;
    uint32_t bth[3];
    uint32_t kdeth;
    uint16_t job_key, hcrc;
    uint32_t software[7];
};

struct arrival {
    uint64_t rhf;
    struct head head; /* without the PBC */
    const uint8_t *payload;
    unsigned type, length;
};

struct client {
    int fd;
    struct hfi1_ctxt_info info;
    struct hfi1_base_info base;
    unsigned lid, sc, vl;
    volatile uint64_t *pio, *sop, *credits, *registers, *events, *status, *tail;
    volatile struct hfi1_sdma_comp_entry *completions;
    const uint8_t *headers, *eager;
    struct iovec mappings[10];
    unsigned mapping_count;
    unsigned written, next_entry, sequence;
};

long sysfs_number(const char *file);
int device_open(void);
/* These return 0 or errno. */
int device_assign(int fd, unsigned version, unsigned sharers);
int device_call(int fd, unsigned long request, void *argument);

/* Everything but SET_PKEY. */
void client_map(struct client *client, unsigned sharers);
void client_open(struct client *client);
void client_unmap(struct client *client);
void client_close(struct client *client);

/* A sound eager header for @length bytes from @from to @to. */
struct head head_for(const struct client *from, const struct client *to, unsigned length);
void head_set_length(struct head *head, unsigned length);
void head_aim(struct head *head, uint32_t tidinfo, unsigned offset);
void block_write(volatile uint64_t *ring, unsigned block, const void *bytes);
/* Waits for credits.  @length says how much to write, whatever the header says. */
void pio_send(struct client *client, const struct head *head, const void *payload, unsigned length);
/* Returns once the model has dealt with all that was written to the ring. */
void pio_flush(const struct client *client);

bool client_has_arrival(const struct client *client);
/* Waits for the next entry, and gives it back. */
struct arrival client_receive(struct client *client);

struct sdma {
    struct {
        struct sdma_req_info info;
        uint8_t head[sizeof(struct head)];
    } first;
    struct head head;
    struct iovec vectors[12];
    unsigned count;
};

/* A request in slot 0, with a first packet of up to @fragment bytes. */
void sdma_prepare(struct sdma *request, struct head head, void *data, unsigned length,
                  unsigned fragment);
void sdma_expect(struct sdma *request, uint32_t *tidinfos, unsigned count);
/* These return 0 or errno. */
int sdma_submit(const struct client *client, struct sdma *request);
int tid_update(const struct client *client, void *buffer, uint32_t *length, uint32_t *words,
               uint32_t *count);
int tid_free(const struct client *client, uint32_t *words, uint32_t count);
/* Registers one page. */
uint32_t tid_for_page(const struct client *client, void *page);

uint8_t *pages_map(unsigned count);
void fill_pattern(uint8_t *bytes, size_t length);
/* Runs psm2-model --inject. */
void inject(const char *event);

#endif
