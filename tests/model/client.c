#include "client.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

_Noreturn void fail(const char *text, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s (errno %d)\n", file, line, text, errno);
    _exit(1);
}

void pause_or_give_up(unsigned waited, const char *text, const char *file, int line)
{
    if (waited == 100000)
        fail(text, file, line);
    usleep(200);
}

long sysfs_number(const char *file)
{
    char text[128];

    snprintf(text, sizeof(text), "/sys/class/infiniband/hfi1_0/%s", file);
    FILE *stream = fopen(text, "re");
    REQUIRE(stream && fgets(text, sizeof(text), stream));
    fclose(stream);
    return strtol(text, NULL, 0);
}

int device_open(void)
{
    int fd = open("/dev/hfi1_0", O_RDWR | O_CLOEXEC);

    REQUIRE(fd >= 0);
    return fd;
}

int device_call(int fd, unsigned long request, void *argument)
{
    return ioctl(fd, request, argument) == 0 ? 0 : errno;
}

int device_assign(int fd, unsigned version, unsigned sharers)
{
    struct hfi1_user_info info = { .userversion = version, .subctxt_cnt = sharers };

    return device_call(fd, HFI1_IOCTL_ASSIGN_CTXT, &info);
}

static void *map(struct client *client, uint64_t token, size_t length, int protection)
{
    char *address =
        mmap(NULL, length, protection, MAP_SHARED, client->fd, (off_t)(token & ~UINT64_C(0xfff)));

    REQUIRE(address != MAP_FAILED);
    client->mappings[client->mapping_count++] = (struct iovec){ address, length };
    return address + (token & 0xfff);
}

static void read_port(struct client *client)
{
    char name[32];

    client->lid = sysfs_number("ports/1/lid");
    client->sc = sysfs_number("ports/1/sl2sc/0");
    snprintf(name, sizeof(name), "ports/1/sc2vl/%u", client->sc);
    client->vl = sysfs_number(name);
}

void client_map(struct client *client, unsigned sharers)
{
    const struct hfi1_ctxt_info *info = &client->info;
    const struct hfi1_base_info *base = &client->base;

    *client = (struct client){ .fd = device_open(), .sequence = 1 };
    REQUIRE(device_assign(client->fd, VERSION, sharers) == 0);
    REQUIRE(device_call(client->fd, HFI1_IOCTL_CTXT_INFO, &client->info) == 0);
    REQUIRE(device_call(client->fd, HFI1_IOCTL_USER_INFO, &client->base) == 0);
    client->pio = map(client, base->pio_bufbase, info->credits * 64, PROT_WRITE);
    client->sop = map(client, base->pio_bufbase_sop, info->credits * 64, PROT_WRITE);
    client->credits = map(client, base->sc_credits_addr, PAGE, PROT_READ);
    client->headers =
        map(client, base->rcvhdr_bufbase, info->rcvhdrq_cnt * info->rcvhdrq_entsize, PROT_READ);
    client->eager = map(client, base->rcvegr_bufbase, info->egrtids * info->rcvegr_size, PROT_READ);
    client->registers = map(client, base->user_regbase, PAGE, PROT_READ | PROT_WRITE);
    client->events = map(client, base->events_bufbase, PAGE, PROT_READ);
    client->status = map(client, base->status_bufbase, PAGE, PROT_READ);
    client->completions = map(client, base->sdma_comp_bufbase, info->sdma_ring_size * 8, PROT_READ);
    if (info->runtime_flags & HFI1_CAP_DMA_RTAIL)
        client->tail = map(client, base->rcvhdrtail_base, PAGE, PROT_READ);
    read_port(client);
}

void client_open(struct client *client)
{
    client_map(client, 0);
    REQUIRE(device_call(client->fd, HFI1_IOCTL_SET_PKEY, &(uint16_t){ PKEY }) == 0);
}

void client_unmap(struct client *client)
{
    for (unsigned i = 0; i < client->mapping_count; i++)
        munmap(client->mappings[i].iov_base, client->mappings[i].iov_len);
    client->mapping_count = 0;
}

void client_close(struct client *client)
{
    client_unmap(client);
    close(client->fd);
}

void head_set_length(struct head *head, unsigned length)
{
    head->dwords = htobe16((60 + length) / 4);
    head->pbc = (head->pbc & ~UINT64_C(0xfff)) | (64 + length) / 4;
}

struct head head_for(const struct client *from, const struct client *to, unsigned length)
{
    struct head head = {
        .pbc = from->vl << 12 | from->sc >> 4 << 30,
        .lane = htobe16((from->sc & 15) << 12 | 2),
        .dlid = htobe16(to->lid),
        .slid = htobe16(from->lid),
        .bth = { htobe32(0xc1U << 24 | PKEY), htobe32(from->base.bthqp << 16 | to->info.ctxt) },
        .kdeth = 1U << 30,
        .job_key = from->base.jkey,
    };

    head_set_length(&head, length);
    return head;
}

void head_aim(struct head *head, uint32_t tidinfo, unsigned offset)
{
    head->kdeth |= BITS(tidinfo, 21, 20) << 26 | BITS(tidinfo, 31, 22) << 16 | offset / 4;
}

void block_write(volatile uint64_t *ring, unsigned block, const void *bytes)
{
    uint64_t words[8];

    memcpy(words, bytes, sizeof(words));
    for (unsigned i = 0; i < 8; i++)
        ring[block * 8 + i] = words[i];
}

void pio_send(struct client *client, const struct head *head, const void *payload, unsigned length)
{
    unsigned ring = client->info.credits;

    AWAIT(ring - ((client->written - *client->credits) & 0x7ff) >= 1 + (length + 63) / 64);
    block_write(client->sop, client->written++ % ring, head);
    for (unsigned done = 0; done < length; done += 64) {
        uint8_t block[64] = { 0 };
        memcpy(block, (const uint8_t *)payload + done, length - done < 64 ? length - done : 64);
        block_write(client->pio, client->written++ % ring, block);
    }
}

void pio_flush(const struct client *client)
{
    REQUIRE(device_call(client->fd, HFI1_IOCTL_GET_VERS, &(int){ 0 }) == 0);
}

static const uint8_t *next_entry(const struct client *client)
{
    return client->headers + client->next_entry * client->info.rcvhdrq_entsize;
}

static uint64_t next_rhf(const struct client *client)
{
    return *(const volatile uint64_t *)(next_entry(client) + client->info.rcvhdrq_entsize - 8);
}

static unsigned head_dwords(const struct client *client)
{
    return client->next_entry * client->info.rcvhdrq_entsize / 4;
}

bool client_has_arrival(const struct client *client)
{
    if (client->tail)
        return *client->tail != head_dwords(client);
    return BITS(next_rhf(client), 31, 28) == client->sequence;
}

struct arrival client_receive(struct client *client)
{
    AWAIT(client_has_arrival(client));
    __atomic_thread_fence(__ATOMIC_ACQUIRE);

    uint64_t rhf = next_rhf(client);
    struct arrival arrival = { rhf, .type = BITS(rhf, 14, 12),
                               .length = 4 * BITS(rhf, 11, 0) - 60 };
    memcpy(&arrival.head.lane, next_entry(client) + 4 * BITS(rhf, 52, 44), 56);
    if (rhf & BIT(15))
        arrival.payload =
            client->eager + BITS(rhf, 26, 16) * client->info.rcvegr_size + BITS(rhf, 43, 32) * 64;
    client->next_entry = (client->next_entry + 1) % client->info.rcvhdrq_cnt;
    client->sequence = client->sequence % 13 + 1;
    client->registers[HEADER_HEAD] = head_dwords(client);
    return arrival;
}

void sdma_prepare(struct sdma *request, struct head head, void *data, unsigned length,
                  unsigned fragment)
{
    *request = (struct sdma){
        .first.info = { 1 | EAGER << 4, (length + fragment - 1) / fragment, fragment, 0 },
        .head = head,
        .vectors = { { &request->first, sizeof(request->first) }, { data, length } },
        .count = 2,
    };
    head_set_length(&request->head, length < fragment ? length : fragment);
}

void sdma_expect(struct sdma *request, uint32_t *tidinfos, unsigned count)
{
    request->first.info.ctrl = 1 | EXPECTED << 4;
    request->vectors[request->count++] = (struct iovec){ tidinfos, count * sizeof(*tidinfos) };
    head_aim(&request->head, tidinfos[0], 0);
}

int sdma_submit(const struct client *client, struct sdma *request)
{
    request->first.info.ctrl |= request->count << 8;
    memcpy(request->first.head, &request->head, sizeof(request->head));

    ssize_t result = writev(client->fd, request->vectors, (int)request->count);
    REQUIRE(result == 1 || result == -1);
    return result == 1 ? 0 : errno;
}

int tid_update(const struct client *client, void *buffer, uint32_t *length, uint32_t *words,
               uint32_t *count)
{
    struct hfi1_tid_info info = { (uintptr_t)buffer, (uintptr_t)words, 0, *length };
    int error = device_call(client->fd, HFI1_IOCTL_TID_UPDATE, &info);

    *length = info.length;
    *count = info.tidcnt;
    return error;
}

int tid_free(const struct client *client, uint32_t *words, uint32_t count)
{
    struct hfi1_tid_info info = { .tidlist = (uintptr_t)words, .tidcnt = count };

    return device_call(client->fd, HFI1_IOCTL_TID_FREE, &info);
}

uint32_t tid_for_page(const struct client *client, void *page)
{
    uint32_t word = 0, length = PAGE, count;

    REQUIRE(tid_update(client, page, &length, &word, &count) == 0 && count == 1);
    return word;
}

uint8_t *pages_map(unsigned count)
{
    void *pages =
        mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(pages != MAP_FAILED);
    return pages;
}

void fill_pattern(uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = 1 + i % 251;
}

void inject(const char *event)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        execl(MODEL_PROGRAM, "psm2-model", "--inject", event, (char *)NULL);
        _exit(127);
    }
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}
