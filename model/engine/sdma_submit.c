#include "egress.h"
#include "sdma.h"
#include "stats.h"
#include "user_memory.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

enum { EXTENSION_BIT = 1 << 15, GPU_HEAD_EXTRA = 2, LONGEST_REQUEST = 1 << 30 };

static unsigned stated_vectors(const struct sdma_req_info *info)
{
    return info->ctrl >> HFI1_SDMA_REQ_IOVCNT_SHIFT;
}

static int read_head(pid_t pid, const struct iovec *vector, struct sdma_request *request)
{
    uint8_t head[sizeof(request->info) + GPU_HEAD_EXTRA + sizeof(request->template.header)] = { 0 };
    size_t size = sizeof(head) - GPU_HEAD_EXTRA;

    if (copy_from_user(pid, head, (uintptr_t)vector->iov_base,
                       smaller(vector->iov_len, sizeof(head))))
        return -EFAULT;
    memcpy(&request->info, head, sizeof(request->info));

    unsigned version = request->info.ctrl & HFI1_SDMA_REQ_VERSION_MASK;
    unsigned kind = request->info.ctrl >> HFI1_SDMA_REQ_OPCODE_SHIFT & HFI1_SDMA_REQ_OPCODE_MASK;
    bool for_gpu = version == 2 && options.quirks & QUIRK_GPU;
    size += for_gpu ? GPU_HEAD_EXTRA : 0;
    if (vector->iov_len != size || (version != 1 && !for_gpu) || kind > EAGER)
        return rule_broken(RULE_SDMA_HEAD, pid, "%zu bytes, version %u, kind %u", vector->iov_len,
                           version, kind);
    if (request->info.ctrl & EXTENSION_BIT && options.quirks & QUIRK_SDMA_EXTENSION)
        return rule_broken(RULE_SDMA_EXTENSION, pid, "control word %#x", request->info.ctrl);
    memcpy(request->template.header, head + size - BLOCK, BLOCK);
    request->expected = kind == EXPECTED;
    return 0;
}

/* The refusals that leave the slot as it was. */
static int check_early(struct file *file, pid_t pid, const struct sdma_request *request,
                       unsigned available)
{
    unsigned stated = stated_vectors(&request->info);

    if (!stated || stated > available)
        return rule_broken(RULE_SDMA_VECTORS, pid, "%u stated, %u given", stated, available);
    if (!request->info.fragsize)
        return rule_broken(RULE_SDMA_FRAGSIZE, pid, "it is 0");
    return sdma_check_slot(file, pid, request->info.comp_idx);
}

static int check_head(pid_t pid, const struct sdma_request *request)
{
    enum rule rule = egress_check_template(&request->template);

    if (rule != RULES_KEPT)
        return egress_report(rule, pid, &request->template);
    if (request->info.fragsize % BLOCK)
        return rule_broken(RULE_SDMA_FRAGSIZE, pid, "it is %u", request->info.fragsize);
    if (!request->info.npkts)
        return rule_broken(RULE_SDMA_NO_PACKETS, pid, "slot %u", request->info.comp_idx);
    return 0;
}

static int read_tidinfos(pid_t pid, const struct iovec *vector, struct sdma_request *request)
{
    size_t count = vector->iov_len / sizeof(uint32_t);

    if (!count || count > MAX_TIDINFOS)
        return rule_broken(RULE_SDMA_TID_LIST, pid, "%zu words", count);
    request->tidinfo_count = count;
    request->tidinfos = allocate(count * sizeof(uint32_t));
    return copy_from_user(pid, request->tidinfos, (uintptr_t)vector->iov_base,
                          count * sizeof(uint32_t));
}

static int list_payload(pid_t pid, const struct iovec *vectors, struct sdma_request *request)
{
    int count = (int)stated_vectors(&request->info) - 1 - request->expected;

    if (count < request->expected || count > MAX_PAYLOAD_VECTORS)
        return rule_broken(RULE_SDMA_VECTORS, pid, "%d for the payload", count);
    for (int i = 0; i < count; i++) {
        if (!vectors[i].iov_len || vectors[i].iov_len > LONGEST_REQUEST - request->length)
            return rule_broken(RULE_SDMA_VECTORS, pid, "one has %zu bytes", vectors[i].iov_len);
        request->vectors[request->vector_count++] = vectors[i];
        request->length += vectors[i].iov_len;
    }
    if (request->length % 4 && options.driver_minor < 2)
        return rule_broken(RULE_SDMA_ODD_LENGTH, pid, "%zu bytes", request->length);
    return request->expected ? read_tidinfos(pid, &vectors[count], request) : 0;
}

static int pin_payload(const struct file *file, pid_t pid, struct sdma_request *request)
{
    for (unsigned i = 0; i < request->vector_count; i++) {
        const struct iovec *vector = &request->vectors[i];
        int error = file_check_pin(file, pid, (uintptr_t)vector->iov_base, vector->iov_len);
        if (error)
            return error;
    }
    request->data = allocate(round_up(request->length, 4));
    if (user_gather(pid, request->data, request->length, request->vectors, request->vector_count))
        return 0;
    stats.refused_pins++;
    return -EFAULT;
}

/* Old drivers do not see that a vector has ended within a packet.  They read on in its page, or
 * past the end of their list of pages. */
static bool spans_vectors(const struct sdma_request *request, size_t start, size_t end)
{
    size_t boundary = 0;

    for (unsigned i = 0; i < request->vector_count && boundary <= start; i++)
        boundary += request->vectors[i].iov_len;
    return boundary < end;
}

static int try_splitting(pid_t pid, const struct sdma_request *request)
{
    struct split split = { 0 };
    struct packet packet;

    while (split.packets < request->info.npkts) {
        size_t start = split.sent;
        enum rule rule = sdma_split_next(request, &split, &packet);
        if (options.quirks & QUIRK_ONE_VECTOR && spans_vectors(request, start, split.sent))
            rule = RULE_SDMA_VECTOR_END;
        if (rule != RULES_KEPT)
            return rule_broken(rule, pid, "packet %u of %u, %zu bytes, fragsize %u, LRH length %u",
                               split.packets, request->info.npkts, request->length,
                               request->info.fragsize, packet_get(&request->template, LRH_DWORDS));
    }
    if (split.misaligned)
        egress_report(RULE_SDMA_TID_OFFSET, pid, &request->template);
    return 0;
}

/* Returns the number of vectors used, or a negative errno. */
static int submit(struct file *file, pid_t pid, const struct iovec *vectors, unsigned available)
{
    struct sdma_request head = { 0 };
    int error = read_head(pid, vectors, &head);

    if (error || (error = check_early(file, pid, &head, available)))
        return error;

    struct sdma_request *request = allocate(sizeof(*request));
    *request = head;
    if ((error = check_head(pid, request)) || (error = list_payload(pid, vectors + 1, request)) ||
        (error = pin_payload(file, pid, request)) || (error = try_splitting(pid, request))) {
        sdma_finish(file, request, -error);
        return error;
    }
    request->doomed = !unit_is_running(file->unit);
    if (request->doomed && !options.busy_after_ecomm) {
        sdma_finish(file, request, ECOMM);
        return -ECOMM;
    }
    sdma_queue(file, request);
    return request->doomed ? -ECOMM : (int)stated_vectors(&head.info);
}

int sdma_writev(struct file *file, pid_t pid, uint64_t address, uint64_t count)
{
    static struct iovec vectors[IOV_MAX];
    int requests = 0;

    if (!file->context) {
        rule_broken(RULE_NO_CONTEXT, pid, "writev");
        return -EIO;
    }
    if (!(options.flags & HFI1_CAP_SDMA))
        return rule_broken(RULE_SDMA_DISABLED, pid, "writev");
    if (count > IOV_MAX)
        return rule_broken(RULE_SDMA_VECTORS, pid, "more than IOV_MAX in all");
    if (copy_from_user(pid, vectors, address, count * sizeof(*vectors)))
        return -EFAULT;
    for (unsigned done = 0; done < count; requests++) {
        int used = submit(file, pid, vectors + done, count - done);
        if (used < 0)
            return used;
        done += used;
    }
    return requests;
}
