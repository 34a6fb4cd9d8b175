/* The life of a descriptor, sharing, and drivers that misbehave at open. */
#include "scenario.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct client me;

static long free_contexts(void)
{
    return sysfs_number("nfreectxts");
}

static int child_status(void)
{
    int status;

    REQUIRE(wait(&status) > 0);
    return status;
}

SCENARIO(defaults_match_the_driver, "", "")
{
    int version;

    client_open(&me);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_GET_VERS, &version) == 0 && version == VERSION);
    REQUIRE(me.info.runtime_flags == 0x4c09a && me.info.rcvtids == 32 + 2048);
    REQUIRE(me.base.bthqp == 0x80 && me.base.pio_bufbase >> 32 == 0xdabbad00);
    REQUIRE(me.status[0] == 0x21 && me.status[1] == 0xe1);
}

SCENARIO(context_lasts_until_all_is_gone, "--contexts 1", "contexts=2")
{
    client_open(&me);

    int copy = dup(me.fd), other = device_open();
    close(me.fd);
    REQUIRE(device_call(copy, HFI1_IOCTL_CREDIT_UPD, NULL) == 0);
    close(copy);
    REQUIRE(free_contexts() == 0 && device_assign(other, VERSION, 0) == EBUSY);
    client_unmap(&me);
    REQUIRE(free_contexts() == 1 && device_assign(other, VERSION, 0) == 0);
}

SCENARIO(mappings_of_a_child_hold_the_context, "--contexts 1", "")
{
    int gate[2];
    char byte;

    client_open(&me);
    REQUIRE(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) {
        close(me.fd);
        REQUIRE(msync((void *)me.pio, PAGE, MS_ASYNC) < 0 && write(gate[1], "", 1) == 1);
        pause();
    }
    close(gate[1]);
    REQUIRE(read(gate[0], &byte, 1) == 1);
    client_close(&me);
    REQUIRE(free_contexts() == 0);
    kill(child, SIGKILL);
    child_status();
    REQUIRE(free_contexts() == 1);
}

SCENARIO(exits_give_everything_back, "--contexts 1", "nodes=2 contexts=201 pio_packets=200")
{
    client_open(&me);
    for (unsigned i = 0; i < 200; i++) {
        if (fork() == 0) {
            struct client child;
            client_open(&child);
            struct head head = head_for(&child, &me, 0);
            pio_send(&child, &head, NULL, 0);
            _exit(0);
        }
        REQUIRE(child_status() == 0 && be16toh(client_receive(&me).head.slid) == me.lid + 1);
    }
}

SCENARIO(eight_share_a_context, "", "contexts=1 shared_contexts=1")
{
    static struct client sharers[8];

    for (unsigned i = 0; i < 8; i++) {
        client_map(&sharers[i], 8);
        REQUIRE(sharers[i].info.subctxt == i && sharers[i].info.ctxt == sharers[0].info.ctxt);
    }
    REQUIRE(device_assign(device_open(), VERSION, 8) == EBUSY);
    sharers[1].registers[FLOW_TABLE] = 77;
    REQUIRE(BITS(sharers[7].registers[FLOW_TABLE], 31, 0) == 77);
    client_close(&sharers[0]);
    client_map(&me, 8);
    REQUIRE(me.info.subctxt == 0);
}

/* Returns whether the victim had written the first block of its last packet. */
static bool kill_sharer(void)
{
    client_map(&me, 2);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_SET_PKEY, &(uint16_t){ PKEY }) == 0);

    uint8_t data[64] = { 0 };
    struct head head = head_for(&me, &me, sizeof(data));
    if (fork() == 0) {
        client_map(&me, 2);
        for (unsigned i = 0; i < 4; i++) {
            pio_send(&me, &head, data, sizeof(data));
            pio_flush(&me);
        }
        _exit(0);
    }
    REQUIRE(child_status() == SIGKILL);
    for (unsigned i = 0; i < 3; i++)
        client_receive(&me);
    pio_flush(&me);
    REQUIRE(!client_has_arrival(&me));
    block_write(me.pio, 7, data);
    pio_flush(&me);
    return client_has_arrival(&me);
}

SCENARIO(sharer_dies_before_writing, "--procs-per-node 2 --kill-sharer 3", "killed_sharers=1")
{
    REQUIRE(!kill_sharer());
}

SCENARIO(sharer_dies_in_mid_packet, "--procs-per-node 2 --kill-sharer 3 --kill-in-body", "")
{
    REQUIRE(kill_sharer());
}

SCENARIO(full_unit_is_busy, "--unit-full 0", "contexts=0")
{
    REQUIRE(free_contexts() == 0 && device_assign(device_open(), VERSION, 0) == EBUSY);
}

SCENARIO(selinux_changes_job_key, "--driver vendor-10.11-selinux", "")
{
    struct hfi1_base_info again;

    client_open(&me);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_USER_INFO, &again) == 0 && again.jkey != me.base.jkey);
}

SCENARIO(iommu_spoils_credit_page, "--driver linux-6.3-iommu", "")
{
    if (fork() == 0) {
        client_open(&me);
        REQUIRE(me.info.send_ctxt >= 64);
        signal(SIGBUS, SIG_DFL);
        _exit((int)*me.credits);
    }
    REQUIRE(WTERMSIG(child_status()) == SIGBUS);
}

/* Returns the errno of mapping the eager buffers. */
static int map_eager(int flags)
{
    int fd = device_open();

    REQUIRE(device_assign(fd, VERSION, 0) == 0);
    REQUIRE(device_call(fd, HFI1_IOCTL_USER_INFO, &me.base) == 0);
    void *eager = mmap(NULL, 8 << 20, PROT_READ, flags, fd, (off_t)me.base.rcvegr_bufbase);
    return eager == MAP_FAILED ? errno : 0;
}

SCENARIO(late_kernel_refuses_a_mapping, "--driver linux-6.16", "")
{
    REQUIRE(map_eager(MAP_SHARED) == EINVAL);
}

SCENARIO(lock_limit_applies_to_mappings, "--memlock 65536", "")
{
    REQUIRE(map_eager(MAP_SHARED | MAP_LOCKED) == EAGAIN && map_eager(MAP_SHARED) == 0);
}
