#include "ioctl.h"
#include "mapping.h"
#include "node.h"
#include "pio.h"
#include "receive.h"
#include "rules.h"
#include "stats.h"
#include "tid.h"
#include "user_memory.h"

#include <errno.h>
#include <inttypes.h>

#define RESET_TIMEOUT SECOND

enum { FULL_MEMBER = 0x8000, MANAGEMENT_PKEY = 0x7fff, CHIP_MINOR = 17 };

static uint32_t driver_version(void)
{
    return HFI1_USER_SWMAJOR << HFI1_SWMAJOR_SHIFT | options.driver_minor;
}

static int give(const struct call *call, const void *value, size_t size)
{
    return copy_to_user(call->pid, call->argument, value, size);
}

static int take(const struct call *call, void *value, size_t size)
{
    return copy_from_user(call->pid, value, call->argument, size);
}

static struct context *find_shared(const struct unit *unit, const struct hfi1_user_info *info)
{
    for (unsigned i = 0; info->subctxt_cnt && i < options.contexts; i++) {
        struct context *context = unit->contexts[i];
        if (context && context->key.subctxt_cnt == info->subctxt_cnt &&
            context->key.subctxt_id == info->subctxt_id &&
            memcmp(context->key.uuid, info->uuid, sizeof(info->uuid)) == 0)
            return context;
    }
    return NULL;
}

static int join(const struct call *call, struct context *context)
{
    for (unsigned sub = 0; sub < context_sharers(context); sub++) {
        if (!context->files[sub]) {
            file_attach(call->file, context, sub, call->pid);
            return 0;
        }
    }
    return -EBUSY;
}

static int assign_context(const struct call *call)
{
    struct unit *unit = call->file->unit;
    struct hfi1_user_info info;

    if (call->file->context)
        return rule_broken(RULE_ASSIGN_TWICE, call->pid, "it has %u", call->file->context->number);
    if (take(call, &info, sizeof(info)))
        return -EFAULT;
    if (info.userversion >> HFI1_SWMAJOR_SHIFT != HFI1_USER_SWMAJOR)
        return rule_broken(RULE_ASSIGN_VERSION, call->pid, "version %#x", info.userversion);
    if (info.subctxt_cnt > HFI1_MAX_SHARED_CTXTS)
        return rule_broken(RULE_ASSIGN_SHARERS, call->pid, "a count of %u", info.subctxt_cnt);
    if (options.chaos && unit_is_recovering(unit))
        return CALL_WAITS;

    struct context *context = find_shared(unit, &info);
    if (context && context->key.userversion != info.userversion)
        return rule_broken(RULE_ASSIGN_MISMATCH, call->pid, "%#x after %#x", info.userversion,
                           context->key.userversion);
    if (!context && (unit->thaw_at || unit->dead))
        return -EIO;
    if (!context)
        context = context_create(unit, &info);
    return context ? join(call, context) : -EBUSY;
}

static unsigned active_units(const struct node *node)
{
    unsigned count = 0;

    for (unsigned i = 0; i < options.units; i++)
        count += node->units[i].shown >= LINK_INIT;
    return count;
}

static int context_info(const struct call *call)
{
    const struct file *file = call->file;
    struct hfi1_ctxt_info info = {
        .runtime_flags = options.flags,
        .rcvegr_size = options.eager_size,
        .num_active = active_units(file->node),
        .unit = file->unit->number,
        .ctxt = file->context->number,
        .subctxt = file->sub,
        .rcvtids = options.eager_count + options.tids,
        .credits = options.credits,
        .numa_node = options.numa_nodes[file->unit->number],
        .rec_cpu = options.rec_cpu,
        .send_ctxt = context_send_number(file->context),
        .egrtids = options.eager_count,
        .rcvhdrq_cnt = options.header_count,
        .rcvhdrq_entsize = options.header_size,
        .sdma_ring_size = options.sdma_ring,
    };

    return give(call, &info, sizeof(info));
}

static int user_info(const struct call *call)
{
    const struct file *file = call->file;
    struct hfi1_base_info info = {
        .hw_version = options.chip << 8 | CHIP_MINOR,
        .sw_version = driver_version(),
        .jkey = file->context->job_key,
        .bthqp = KDETH_QP,
        .sc_credits_addr = mapping_token(file, MAPPING_CREDITS),
        .pio_bufbase_sop = mapping_token(file, MAPPING_PIO_SOP),
        .pio_bufbase = mapping_token(file, MAPPING_PIO),
        .rcvhdr_bufbase = mapping_token(file, MAPPING_HEADERS),
        .rcvegr_bufbase = mapping_token(file, MAPPING_EAGER),
        .sdma_comp_bufbase = mapping_token(file, MAPPING_COMPLETIONS),
        .user_regbase = mapping_token(file, MAPPING_REGISTERS),
        .events_bufbase = mapping_token(file, MAPPING_EVENTS),
        .status_bufbase = mapping_token(file, MAPPING_STATUS),
    };

    if (options.flags & HFI1_CAP_DMA_RTAIL)
        info.rcvhdrtail_base = mapping_token(file, MAPPING_TAIL);
    if (file->context->key.subctxt_cnt) {
        info.subctxt_uregbase = mapping_token(file, MAPPING_SHARED_REGISTERS);
        info.subctxt_rcvhdrbuf = mapping_token(file, MAPPING_SHARED_HEADERS);
        info.subctxt_rcvegrbuf = mapping_token(file, MAPPING_SHARED_EAGER);
    }
    return give(call, &info, sizeof(info));
}

static int control_receive(const struct call *call)
{
    struct context *context = call->file->context;
    int enable;

    if (call->file->sub)
        return 0;
    if (take(call, &enable, sizeof(enable)))
        return -EFAULT;
    if (!enable) {
        receiver_stop(context);
        return 0;
    }
    receiver_copy_tail(context, 0); /* even if the queue is running */
    if (context->receiver.stopped)
        receiver_restart(context);
    return 0;
}

static int set_poll_type(const struct call *call)
{
    int type;

    if (take(call, &type, sizeof(type)))
        return -EFAULT;
    if (type != HFI1_POLL_TYPE_ANYRCV && type != HFI1_POLL_TYPE_URGENT)
        rule_broken(RULE_POLL_TYPE, call->pid, "type %d", type);
    call->file->context->view->poll_type = type;
    return 0;
}

static int acknowledge_events(const struct call *call)
{
    uint64_t events;

    if (take(call, &events, sizeof(events)))
        return -EFAULT;
    if (events & *call->file->events & HFI1_EVENT_TID_MMU_NOTIFY)
        rule_broken(RULE_ACK_INVALIDATION, call->pid, "%u entries are still listed",
                    call->file->invalidated_count);
    *call->file->events &= ~events;
    return 0;
}

static int set_pkey(const struct call *call)
{
    struct context *context = call->file->context;
    uint16_t pkey;

    if (!(options.flags & HFI1_CAP_PKEY_CHECK))
        return -EPERM;
    if (take(call, &pkey, sizeof(pkey)))
        return -EFAULT;
    if ((pkey & ~FULL_MEMBER) == MANAGEMENT_PKEY)
        return rule_broken(RULE_PKEY_MANAGEMENT, call->pid, "%#x", pkey);
    if (!port_has_pkey(pkey))
        return rule_broken(RULE_PKEY_UNKNOWN, call->pid, "%#x", pkey);
    if (options.quirks & QUIRK_SELINUX) {
        if (!(pkey & FULL_MEMBER))
            return rule_broken(RULE_PKEY_LIMITED, call->pid, "%#x", pkey);
        context->job_key = pkey ^ 0x4000;
    }
    context->pkey = pkey;
    return 0;
}

static int reset_context(const struct call *call)
{
    struct context *context = call->file->context;

    if (context->unit->dead)
        return -ENODEV;
    if (context->frozen ? context->unit->thaw_at != 0 : !context->pio.halted)
        return clock_now() - call->started < RESET_TIMEOUT ? CALL_WAITS : -ENOLCK;
    context_reset(context);
    return 0;
}

static int serve_tids(const struct call *call,
                      int (*serve)(struct file *, pid_t, struct hfi1_tid_info *))
{
    struct hfi1_tid_info info;

    if (take(call, &info, sizeof(info)))
        return -EFAULT;
    int error = serve(call->file, call->pid, &info);
    return error ? error : give(call, &info, sizeof(info));
}

static int dispatch(const struct call *call)
{
    if (call->request == HFI1_IOCTL_GET_VERS)
        return give(call, &(uint32_t){ driver_version() }, sizeof(uint32_t));
    if (call->request == HFI1_IOCTL_ASSIGN_CTXT)
        return assign_context(call);
    if (!call->file->context)
        return rule_broken(RULE_NO_CONTEXT, call->pid, "request %#" PRIx64, call->request);

    switch (call->request) {
    case HFI1_IOCTL_CTXT_INFO:
        return context_info(call);
    case HFI1_IOCTL_USER_INFO:
        return user_info(call);
    case HFI1_IOCTL_TID_UPDATE:
        return serve_tids(call, tids_update);
    case HFI1_IOCTL_TID_FREE:
        return serve_tids(call, tids_free);
    case HFI1_IOCTL_TID_INVAL_READ:
        return serve_tids(call, tids_read_invalidated);
    case HFI1_IOCTL_CREDIT_UPD:
        pio_force_return(call->file->context);
        return 0;
    case HFI1_IOCTL_RECV_CTRL:
        return control_receive(call);
    case HFI1_IOCTL_POLL_TYPE:
        return set_poll_type(call);
    case HFI1_IOCTL_ACK_EVENT:
        return acknowledge_events(call);
    case HFI1_IOCTL_SET_PKEY:
        return set_pkey(call);
    case HFI1_IOCTL_CTXT_RESET:
        return reset_context(call);
    default:
        return rule_broken(RULE_UNKNOWN_IOCTL, call->pid, "request %#" PRIx64, call->request);
    }
}

/* If the call is a step of a recovery, returns the counter of strikes at such steps. */
static uint64_t *recovery_step(const struct call *call)
{
    const struct context *context = call->file->context;

    if (!context)
        return NULL;
    if (call->request == HFI1_IOCTL_ACK_EVENT && *call->file->events & HFI1_EVENT_FROZEN)
        return &stats.struck_acks;
    if (call->request == HFI1_IOCTL_RECV_CTRL &&
        (context->receiver.stopped || context->unit->thaw_at))
        return &stats.struck_starts;
    return call->request == HFI1_IOCTL_CTXT_RESET ? &stats.struck_resets : NULL;
}

int ioctl_serve(const struct call *call)
{
    int result = dispatch(call);

    if (result != CALL_WAITS && call->strike == STRIKE_AFTER)
        faults_strike_recovery(call->file->context);
    return result;
}

int ioctl_start(struct call *call)
{
    uint64_t *strikes = recovery_step(call);

    if (strikes) {
        call->strike = fault_for_recovery_step();
        *strikes += call->strike != STRIKE_NONE;
    }
    if (call->strike == STRIKE_BEFORE)
        faults_strike_recovery(call->file->context);
    return ioctl_serve(call);
}
