/* Sending by asking the driver to have the adapter fetch the data.
 *
 * Request n uses slot n modulo `slots` of the completion ring, and slots are reaped in that order.
 * After a failed writev the slot may show anything, even its previous use; but it shows QUEUED for
 * as long as the driver holds the data, and that is all that reaping needs.
 *
 * The data is always one vector.  Before 2023 the driver does not notice that a vector ends within
 * a packet: it reads on, even past the last page that it has pinned. */
#include "base/platform.h"
#include "hal_gen1/context.h"

#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

enum { REQUEST_VERSION = 1, COMPLETION_STATUS = 0, COMPLETION_ERROR = 1, MINOR_THAT_PADS = 2 };

void gen1_sdma_init(struct gen1 *gen1)
{
    uint32_t ring = gen1->driver.info.sdma_ring_size;

    /* The driver's count of busy slots lags behind the ring, so one stays unused. */
    if (ring >= 2) {
        gen1->sdma.completions = gen1_mapping(gen1, MAPPING_COMPLETIONS);
        gen1->sdma.slots = MIN(ring - 1, SDMA_IN_FLIGHT_MAX);
    }
}

void gen1_sdma_fini(struct gen1 *gen1)
{
    for (uint32_t slot = 0; slot < gen1->sdma.slots; slot++)
        free(gen1->sdma.copies[slot]);
}

static uint32_t status_of(const struct gen1_sdma *sdma, uint32_t slot)
{
    return load_acquire(&sdma->completions[slot][COMPLETION_STATUS]);
}

void gen1_sdma_reap(struct gen1 *gen1)
{
    struct gen1_sdma *sdma = &gen1->sdma;

    for (struct hal *hal = &gen1->hal; hal->released != hal->issued; hal->released++) {
        uint32_t slot = hal->released % sdma->slots, status = status_of(sdma, slot);

        if (status == QUEUED)
            return;
        bool aborted = status == ERROR &&
                       (int32_t)load_relaxed(&sdma->completions[slot][COMPLETION_ERROR]) < 0;

        if (aborted) {
            gen1->watch.events |= HAL_EVENT_RESET;
            hal->needs_service = true;
        }
        free(sdma->copies[slot]);
        sdma->copies[slot] = NULL;
    }
}

/* Returns 0 or errno. */
static int submit_request(struct gen1 *gen1, const struct gen1_request *request, struct iovec data,
                          uint32_t slot)
{
    struct {
        struct sdma_req_info info;
        union gen1_lead lead;
    } first = { { .npkts = request->packets, .fragsize = request->fragment, .comp_idx = slot },
                request->lead };
    struct iovec vectors[3] = { { &first, sizeof(first) } };
    int count = 1;

    if (data.iov_len)
        vectors[count++] = data;
    if (request->tids)
        vectors[count++] = (struct iovec){ (void *)request->tids, 4 * (size_t)request->tid_count };
    first.info.ctrl = REQUEST_VERSION << HFI1_SDMA_REQ_VERSION_SHIFT |
                      (request->tids ? EXPECTED : EAGER) << HFI1_SDMA_REQ_OPCODE_SHIFT |
                      count << HFI1_SDMA_REQ_IOVCNT_SHIFT;
    int state = cancel_disable();
    int error = writev(gen1->driver.fd, vectors, count) < 0 ? errno : 0;

    cancel_restore(state);
    return error;
}

static int submit_copy(struct gen1 *gen1, const struct gen1_request *request, uint32_t slot)
{
    uint8_t **copy = &gen1->sdma.copies[slot];
    uint32_t padded = ALIGN_UP(request->length, 4);

    if (padded) {
        free(*copy);
        *copy = malloc(padded);
        if (!*copy)
            return ENOMEM;
        memcpy(*copy, request->data, request->length);
        memset(*copy + request->length, 0, padded - request->length);
    }
    return submit_request(gen1, request, (struct iovec){ *copy, padded }, slot);
}

/* The driver pads no first packet, and before version 6.2 no other either. */
static bool needs_padding(const struct gen1 *gen1, const struct gen1_request *request)
{
    return request->length % 4 &&
           (request->packets == 1 || (uint16_t)gen1->driver.base.sw_version < MINOR_THAT_PADS);
}

static bool may_be_unpinnable(int error)
{
    return error == EFAULT || error == EOPNOTSUPP || error == ENOMEM;
}

/* EFAULT is also how the driver reports a link that drops in mid-request. */
static bool is_transient(int error)
{
    return error == ECOMM || error == EFAULT || error == ENOMEM || error == ENOSPC ||
           error == EBADSLT || error == EINTR || error == EAGAIN;
}

static void warn_of_refusal(struct gen1 *gen1, int error)
{
    char meaning[128];

    if (!gen1->sdma.warned)
        log_warning("the driver of %s refuses an SDMA request: %s; PSM2_SDMA=0 avoids them",
                    gen1->hal.name, errno_text(error, meaning, sizeof(meaning)));
    gen1->sdma.warned = true;
}

static bool refuse_sdma(struct gen1 *gen1)
{
    gen1->pio.refused = true;
    return false;
}

bool gen1_sdma_send(struct gen1 *gen1, const struct gen1_request *request, bool copy)
{
    struct gen1_sdma *sdma = &gen1->sdma;
    struct hal *hal = &gen1->hal;

    gen1_sdma_reap(gen1);
    if (hal->issued - hal->released == sdma->slots || !gen1_link_is_up(gen1))
        return refuse_sdma(gen1);
    uint32_t slot = hal->issued % sdma->slots;
    struct iovec in_place = { (void *)request->data, request->length };
    bool must_copy = copy || needs_padding(gen1, request);
    int error = must_copy ? 0 : submit_request(gen1, request, in_place, slot);

    if (must_copy || (may_be_unpinnable(error) && status_of(sdma, slot) != QUEUED))
        error = submit_copy(gen1, request, slot);
    if (error && status_of(sdma, slot) != QUEUED) {
        if (is_transient(error) || !gen1_link_is_up(gen1))
            return refuse_sdma(gen1);
        warn_of_refusal(gen1, error); /* and the packets count as lost */
    }
    hal->issued++;
    return true;
}
