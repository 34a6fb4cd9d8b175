#include "hal_gen1/driver.h"

#include "base/system.h"
#include "hal_gen1/advice.h"
#include "hal_gen1/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GROUPS = 256 };

int gen1_driver_call(const struct gen1_driver *driver, unsigned long request, void *argument)
{
    while (ioctl(driver->fd, request, argument) < 0) {
        if (errno != EINTR)
            return errno;
    }
    return 0;
}

static enum status open_node(struct gen1_driver *driver, unsigned unit, struct failure *why)
{
    char path[32];
    int version = 0;

    snprintf(path, sizeof(path), "/dev/hfi1_%u", unit);
    driver->fd = fd_adopt(open(path, O_RDWR | O_CLOEXEC));
    if (driver->fd < 0 && (errno == EACCES || errno == EPERM))
        return fail(why, STATUS_DEVICE_FAILED,
                    "no permission to open %s: give this user read and write access to it, with a "
                    "udev rule or the container's device list",
                    path);
    if (driver->fd < 0)
        return fail_errno(why, STATUS_DEVICE_FAILED, "cannot open %s", path);
    if (gen1_driver_call(driver, HFI1_IOCTL_GET_VERS, &version) ||
        version >> HFI1_SWMAJOR_SHIFT != HFI1_USER_SWMAJOR)
        return fail(why, STATUS_DEVICE_FAILED,
                    "the driver of %s lacks version %d of the hfi1 interface: use the one in Linux "
                    "4.8 or later",
                    path, HFI1_USER_SWMAJOR);
    return STATUS_OK;
}

/* A full group gives EBUSY just as a full adapter does, so a sharer goes on to the other groups. */
static int assign_context(struct gen1_driver *driver, const struct gen1_allocation *allocation)
{
    struct hfi1_user_info user = {
        .userversion = HFI1_USER_SWMAJOR << HFI1_SWMAJOR_SHIFT | HFI1_USER_SWMINOR,
        .subctxt_cnt = allocation->sharers,
    };
    int error = EBUSY;

    memcpy(user.uuid, allocation->job_key, sizeof(user.uuid));
    for (unsigned i = 0; error == EBUSY && i < (allocation->sharers ? GROUPS : 1); i++) {
        user.subctxt_id = (allocation->group + i) % GROUPS;
        error = gen1_driver_call(driver, HFI1_IOCTL_ASSIGN_CTXT, &user);
    }
    return errno = error;
}

static enum status get_context(struct gen1_driver *driver, const struct gen1_unit *unit,
                               const struct gen1_allocation *allocation, struct failure *why)
{
    int error = assign_context(driver, allocation);

    if (error == EBUSY)
        return fail(why, STATUS_NO_FREE_PORT,
                    "all %u contexts of hfi1_%u are taken: let up to 8 processes share one with "
                    "PSM2_RANKS_PER_CONTEXT, or raise the driver's num_user_contexts",
                    unit->contexts, unit->number);
    if (error == EIO)
        return fail(why, STATUS_DEVICE_FAILED,
                    "hfi1_%u is frozen after an error or a loss of its link: try again, and see "
                    "dmesg",
                    unit->number);
    if (error || gen1_driver_call(driver, HFI1_IOCTL_CTXT_INFO, &driver->info) ||
        gen1_driver_call(driver, HFI1_IOCTL_USER_INFO, &driver->base))
        return fail_errno(why, STATUS_DEVICE_FAILED, "cannot get a context of hfi1_%u",
                          unit->number);
    if (driver->info.unit != unit->number)
        return fail(why, STATUS_NO_DEVICE,
                    "/dev/hfi1_%u is the host's hfi1_%u: give the device its own name in the "
                    "container",
                    unit->number, driver->info.unit);
    unsigned revision = driver->base.hw_version >> 8 & 0xff;

    if (revision != CHIP_REVISION)
        return gen1_refuse_chip(unit, revision, why);
    return STATUS_OK;
}

static bool map_one(struct gen1_driver *driver, enum gen1_mapping mapping, uint64_t token,
                    size_t length, int access)
{
    size_t within_page = token % HAL_PAGE;

    length = ALIGN_UP(length, HAL_PAGE);
    char *at = mmap(NULL, length, access, MAP_SHARED, driver->fd, (off_t)(token - within_page));

    if (at == MAP_FAILED)
        return false;
    /* A child that kept a mapping would keep the context from being freed. */
    madvise(at, length, MADV_DONTFORK);
    driver->mappings[mapping].at = at + within_page;
    driver->mappings[mapping].length = length;
    return true;
}

static enum status explain_mapping(const struct gen1_unit *unit, enum gen1_mapping mapping,
                                   struct failure *why)
{
    int cause = errno;

    if (cause == EAGAIN)
        return fail(why, STATUS_NO_RESOURCES,
                    "mapping hfi1_%u would pass the limit on locked memory: raise ulimit -l",
                    unit->number);
    if (cause == EINVAL && mapping == MAPPING_EAGER && gen1_eager_mapping_needs_iommu(unit))
        return gen1_explain_eager_mapping(unit, why);
    errno = cause;
    return fail_errno(why, STATUS_DEVICE_FAILED,
                      "the driver of hfi1_%u refuses mapping type %d (see dmesg)", unit->number,
                      mapping);
}

static enum status map_all(struct gen1_driver *driver, const struct gen1_unit *unit,
                           unsigned sharers, struct failure *why)
{
    const struct hfi1_ctxt_info *info = &driver->info;
    const struct hfi1_base_info *base = &driver->base;
    const size_t pio = (size_t)info->credits * BLOCK;
    const size_t eager = (size_t)info->egrtids * info->rcvegr_size;
    const size_t slots = gen1_driver_has(driver, HFI1_CAP_SDMA) ? info->sdma_ring_size : 0;
    const struct {
        uint64_t token;
        size_t length;
        int access;
    } wanted[MAPPINGS] = {
        [MAPPING_PIO] = { base->pio_bufbase, pio, PROT_WRITE },
        [MAPPING_PIO_START] = { base->pio_bufbase_sop, pio, PROT_WRITE },
        [MAPPING_CREDITS] = { base->sc_credits_addr, HAL_PAGE, PROT_READ },
        [MAPPING_HEADERS] = { base->rcvhdr_bufbase,
                              (size_t)info->rcvhdrq_cnt * info->rcvhdrq_entsize, PROT_READ },
        [MAPPING_EAGER] = { base->rcvegr_bufbase, eager, PROT_READ },
        [MAPPING_REGISTERS] = { base->user_regbase, HAL_PAGE, PROT_READ | PROT_WRITE },
        [MAPPING_EVENTS] = { base->events_bufbase, HAL_PAGE, PROT_READ },
        [MAPPING_STATUS] = { base->status_bufbase, HAL_PAGE, PROT_READ },
        [MAPPING_SHARED_PAGE] = { base->subctxt_uregbase, sharers ? HAL_PAGE : 0,
                                  PROT_READ | PROT_WRITE },
        [MAPPING_SHARED_BUFFERS] = { base->subctxt_rcvegrbuf, sharers * eager,
                                     PROT_READ | PROT_WRITE },
        [MAPPING_COMPLETIONS] = { base->sdma_comp_bufbase,
                                  slots * sizeof(struct hfi1_sdma_comp_entry), PROT_READ },
    };

    for (enum gen1_mapping mapping = MAPPING_PIO; mapping < MAPPINGS; mapping++) {
        if (wanted[mapping].length && !map_one(driver, mapping, wanted[mapping].token,
                                               wanted[mapping].length, wanted[mapping].access))
            return explain_mapping(unit, mapping, why);
    }
    return STATUS_OK;
}

static enum status join_partition(struct gen1_driver *driver, unsigned unit, uint16_t key,
                                  struct failure *why)
{
    if (!gen1_driver_has(driver, HFI1_CAP_PKEY_CHECK))
        return STATUS_OK;
    /* Under SELinux, the vendor's driver derives a new job key from the partition. */
    if (gen1_driver_call(driver, HFI1_IOCTL_SET_PKEY, &key) ||
        gen1_driver_call(driver, HFI1_IOCTL_USER_INFO, &driver->base))
        return fail_errno(why, STATUS_DEVICE_FAILED, "cannot set partition key 0x%04x on hfi1_%u",
                          key, unit);
    return STATUS_OK;
}

enum status gen1_driver_open(struct gen1_driver *driver, const struct gen1_unit *unit,
                             const struct gen1_allocation *allocation, struct failure *why)
{
    int state = cancel_disable(), poll_type = HFI1_POLL_TYPE_ANYRCV;

    *driver = (struct gen1_driver){ .fd = -1 };
    enum status error = open_node(driver, unit->number, why);

    if (!error)
        error = get_context(driver, unit, allocation, why);
    if (!error)
        error = map_all(driver, unit, allocation->sharers, why);
    if (!error)
        error = gen1_check_credit_page(unit, driver->mappings[MAPPING_CREDITS].at,
                                       driver->info.send_ctxt, why);
    if (!error)
        error = join_partition(driver, unit->number, allocation->partition_key, why);
    if (!error && gen1_driver_call(driver, HFI1_IOCTL_POLL_TYPE, &poll_type))
        error = fail_errno(why, STATUS_DEVICE_FAILED, "cannot poll hfi1_%u", unit->number);
    if (error)
        gen1_driver_close(driver);
    cancel_restore(state);
    return error;
}

void gen1_driver_close(struct gen1_driver *driver)
{
    for (enum gen1_mapping mapping = MAPPING_PIO; mapping < MAPPINGS; mapping++) {
        char *at = driver->mappings[mapping].at;

        if (at)
            munmap(at - (uintptr_t)at % HAL_PAGE, driver->mappings[mapping].length);
    }
    fd_close(driver->fd);
    *driver = (struct gen1_driver){ .fd = -1 };
}
