/* How kernels differ in what they map. */
#include "scenario.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static struct client me;

/* Returns the signal that ends a process which runs @body, or 0. */
static int signal_from(void (*body)(void))
{
    int status;

    if (fork() == 0) {
        signal(SIGSEGV, SIG_DFL);
        body();
        _exit(0);
    }
    REQUIRE(wait(&status) > 0 && (WIFSIGNALED(status) || !status));
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void need_userfaultfd(void)
{
#ifdef UFFD_FEATURE_MINOR_SHMEM
    struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_MINOR_SHMEM };
    int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

    if (faults >= 0 && !ioctl(faults, UFFDIO_API, &api) && !close(faults))
        return;
#endif
    puts("this host has no userfaultfd for shared memory");
    exit(77);
}

static volatile char *map_shared_buffers(void)
{
    client_map(&me, 2);
    void *buffers = mmap(NULL, 2UL * me.info.egrtids * me.info.rcvegr_size, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_POPULATE, me.fd, (off_t)me.base.subctxt_rcvegrbuf);

    REQUIRE(buffers != MAP_FAILED);
    return buffers;
}

static void write_second_page_unread(void)
{
    volatile char *buffers = map_shared_buffers();

    buffers[PAGE] = buffers[0];
}

static void add_to_second_page(void)
{
    volatile char *buffers = map_shared_buffers();
    char before = buffers[PAGE];

    buffers[PAGE] = (char)(before + 1);
}

/* Neither the page before nor another sharer's access to the same page helps. */
BREACH(map_first_write, "--driver linux-6.5 --procs-per-node 2")
{
    need_userfaultfd();
    add_to_second_page();
    REQUIRE(signal_from(write_second_page_unread) == SIGSEGV);
}

SCENARIO(shared_page_is_writable_once_read, "--driver linux-6.5 --procs-per-node 2", "contexts=1")
{
    volatile char *buffers = map_shared_buffers();

    REQUIRE(!signal_from(add_to_second_page) && !signal_from(add_to_second_page));
    REQUIRE(buffers[PAGE] == 2);
}

SCENARIO(shared_page_is_writable_at_once_before_6_2, "", "")
{
    REQUIRE(!signal_from(write_second_page_unread));
}

SCENARIO(send_contexts_count_down, "", "")
{
    struct client second;

    client_open(&me);
    client_open(&second);
    REQUIRE(me.info.send_ctxt == 159 && second.info.send_ctxt == 158);
}

static void have_kernel_read_credits(void)
{
    int ends[2];

    client_open(&me);
    REQUIRE(pipe(ends) == 0 && write(ends[1], (void *)me.credits, 8) == 8);
}

SCENARIO(wrong_credit_page_oopses, "--driver linux-6.3-iommu", "")
{
    REQUIRE(signal_from(have_kernel_read_credits) == SIGKILL);
}

SCENARIO(fixed_kernel_works_behind_an_iommu, "--driver linux-7.3 --iommu DMA", "")
{
    struct utsname names;

    REQUIRE(!signal_from(have_kernel_read_credits));
    REQUIRE(!uname(&names) && !strncmp(names.release, "7.3.", 4));
}
