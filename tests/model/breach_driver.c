/* Breaks the rules of ioctl, mmap and the TID calls. */
#include "scenario.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct client me;

static int call_when_open(unsigned long request, void *argument)
{
    client_open(&me);
    return device_call(me.fd, request, argument);
}

BREACH(bad_address, "")
{
    REQUIRE(device_call(device_open(), HFI1_IOCTL_GET_VERS, NULL) == EFAULT);
}

BREACH(no_context, "")
{
    REQUIRE(device_call(device_open(), HFI1_IOCTL_CTXT_INFO, &me.info) == EINVAL);
}

BREACH(unknown_ioctl, "")
{
    REQUIRE(call_when_open(0x1be7, NULL) == EINVAL);
}

BREACH(write_call, "")
{
    client_open(&me);
    REQUIRE(write(me.fd, &me.info, 24) == 24);
    pio_flush(&me);
}

BREACH(assign_version, "")
{
    REQUIRE(device_assign(device_open(), 0x50000, 0) == ENODEV);
}

BREACH(assign_twice, "")
{
    client_open(&me);
    REQUIRE(device_assign(me.fd, VERSION, 0) == EINVAL);
}

BREACH(assign_sharers, "")
{
    REQUIRE(device_assign(device_open(), VERSION, 9) == EINVAL);
}

BREACH(assign_mismatch, "")
{
    client_map(&me, 2);
    REQUIRE(device_assign(device_open(), VERSION - 1, 2) == EINVAL);
}

BREACH(pkey_management, "")
{
    REQUIRE(call_when_open(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 0xffff }) == EINVAL);
}

BREACH(pkey_unknown, "")
{
    REQUIRE(call_when_open(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 0x0001 }) == ENOENT);
}

BREACH(pkey_limited, "--driver vendor-10.11-selinux --pkey 2")
{
    REQUIRE(call_when_open(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 2 }) == EINVAL);
}

BREACH(poll_type, "")
{
    REQUIRE(call_when_open(HFI1_IOCTL_POLL_TYPE, &(int){ 2 }) == 0);

    struct pollfd entry = { .fd = me.fd, .events = POLLIN };
    REQUIRE(poll(&entry, 1, -1) == 1 && entry.revents == POLLERR);
}

BREACH(ack_invalidation, "")
{
    uint8_t *pages = pages_map(2);

    client_open(&me);
    tid_for_page(&me, pages);
    tid_for_page(&me, pages + PAGE);
    munmap(pages, PAGE);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_ACK_EVENT, &(uint64_t){ BIT(5) }) == 0);
    munmap(pages + PAGE, PAGE);
    REQUIRE(*me.events == 0);
}

/* Returns the errno of mapping the status page, whose token is changed by @flip. */
static int map_status(uint64_t flip, size_t length, int protection, int flags)
{
    int fd = device_open();

    REQUIRE(device_assign(fd, VERSION, 0) == 0);
    REQUIRE(device_call(fd, HFI1_IOCTL_USER_INFO, &me.base) == 0);
    off_t token = (off_t)(me.base.status_bufbase ^ flip);
    return mmap(NULL, length, protection, flags, fd, token) == MAP_FAILED ? errno : 0;
}

BREACH(map_token, "")
{
    REQUIRE(map_status(BIT(16), PAGE, PROT_READ, MAP_SHARED) == EINVAL);
}

BREACH(map_private, "")
{
    REQUIRE(map_status(0, PAGE, PROT_READ, MAP_PRIVATE) == EINVAL);
}

BREACH(map_length, "")
{
    REQUIRE(map_status(0, PAGE + 1, PROT_READ, MAP_SHARED) == EINVAL);
}

BREACH(map_read_only, "")
{
    REQUIRE(map_status(0, PAGE, PROT_WRITE, MAP_SHARED) == EPERM);
}

BREACH(wrong_chip, "--chip 8")
{
    REQUIRE(map_status(0, PAGE, PROT_READ, MAP_SHARED) == EINVAL);
    REQUIRE(BITS(me.base.hw_version, 15, 8) == 8);
}

static int update(const void *buffer, uint32_t length)
{
    uint32_t words[16], count;

    return tid_update(&me, (void *)buffer, &length, words, &count);
}

BREACH(pin_foreign, "")
{
    int status;

    client_open(&me);
    if (fork() == 0)
        _exit(update(pages_map(1), PAGE));
    REQUIRE(wait(&status) > 0 && WEXITSTATUS(status) == EPERM);
}

BREACH(pin_device, "")
{
    client_open(&me);
    REQUIRE(update(me.eager, PAGE) == EFAULT);
}

BREACH(tid_range, "")
{
    client_open(&me);
    REQUIRE(update(pages_map(2) + 64, PAGE) == EINVAL);
}

BREACH(tid_too_many, "--tids 8")
{
    client_open(&me);
    REQUIRE(update(pages_map(9), 9 * PAGE) == EINVAL);
}

BREACH(tid_free_word, "")
{
    client_open(&me);
    REQUIRE(tid_free(&me, &(uint32_t){ tid_for_page(&me, pages_map(1)) | 3 << 20 }, 1) == EINVAL);
}

BREACH(tid_free_unmapped, "")
{
    client_open(&me);
    tid_for_page(&me, pages_map(1));

    uint32_t word = tid_for_page(&me, pages_map(1));
    REQUIRE(tid_free(&me, &word, 1) == 0);
    REQUIRE(tid_free(&me, &word, 1) == EBADF);
}

BREACH(tid_inval_unmap, "--tid-unmap")
{
    REQUIRE(call_when_open(HFI1_IOCTL_TID_INVAL_READ, &(struct hfi1_tid_info){ 0 }) == EINVAL);
}
