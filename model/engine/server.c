#include "server.h"
#include "file.h"
#include "first_touch.h"
#include "inject.h"
#include "ioctl.h"
#include "mapping.h"
#include "node.h"
#include "pio.h"
#include "rules.h"
#include "sdma.h"
#include "sysfs.h"
#include "tid.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static struct waiting_call {
    struct waiting_call *next;
    struct call call;
    unsigned slot;
} * waiting;

/* Returns the size of the message, and 0 at the end of the connection.  With @given, takes any
 * descriptor that came with it. */
static ssize_t receive_request(int socket, struct request *request, pid_t *pid, int *given)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
    } control = { .bytes = { 0 } };
    const size_t credentials = CMSG_SPACE(sizeof(struct ucred));
    struct iovec vector = { request, sizeof(*request) };
    struct msghdr message = { .msg_iov = &vector,
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = given ? sizeof(control) : credentials };
    struct ucred sender;
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_TRUNC);

    memcpy(&sender, CMSG_DATA(&control.header), sizeof(sender));
    *pid = sender.pid;
    if (given && size >= 0 && message.msg_controllen > credentials)
        memcpy(given, control.bytes + credentials + CMSG_LEN(0), sizeof(*given));
    return size < 0 && errno != EAGAIN ? 0 : size;
}

static void answer(struct file *file, unsigned slot, int64_t result)
{
    file->page->slots[slot].result = result;
    file->page->slots[slot].state = SLOT_ANSWERED;
    syscall(SYS_futex, &file->page->slots[slot].state, FUTEX_WAKE, 1);
}

static void start_ioctl(struct file *file, const struct request *request, pid_t pid)
{
    struct call call = { file, pid, request->arg[0], request->arg[1], clock_now(), STRIKE_NONE };
    int result = ioctl_start(&call);

    if (result != CALL_WAITS) {
        answer(file, request->slot, result);
        return;
    }
    struct waiting_call *entry = allocate(sizeof(*entry));
    *entry = (struct waiting_call){ waiting, call, request->slot };
    waiting = entry;
}

/* Retries the calls of all files, or with @closed drops the calls of that one. */
static void sweep_calls(const struct file *closed)
{
    for (struct waiting_call **link = &waiting, *entry; (entry = *link);) {
        int result = CALL_WAITS;
        if (!closed)
            result = ioctl_serve(&entry->call);
        else if (entry->call.file == closed)
            result = -EBADF;
        if (result == CALL_WAITS) {
            link = &entry->next;
            continue;
        }
        answer(entry->call.file, entry->slot, result);
        *link = entry->next;
        free(entry);
    }
}

void server_retry_calls(void)
{
    sweep_calls(NULL);
}

void server_forget_calls(const struct file *file)
{
    sweep_calls(file);
}

static void on_device_message(struct watch *watch)
{
    struct file *file = (struct file *)watch;
    struct request request;
    pid_t pid;
    ssize_t size = receive_request(watch->fd, &request, &pid, NULL);

    if (size < 0)
        return;
    if (size == 0) {
        file_close(file);
    } else if (size != sizeof(request) || request.slot >= CALL_SLOTS) {
        rule_broken(RULE_WRITE_CALL, pid, "%zd bytes", size);
    } else if (request.operation == OP_WRITEV) {
        answer(file, request.slot, sdma_writev(file, pid, request.arg[0], request.arg[1]));
    } else if (request.operation == OP_IOCTL) {
        uint64_t id = file->id;
        /* The chip would long have sent what was written before the call. */
        if (file->context)
            pio_drain(file->context);
        else
            files_settle();
        if (file_with_id(id))
            start_ioctl(file, &request, pid);
    }
}

/* Closes @passed, unless it is negative. */
static void reply(int socket, int64_t result, int passed)
{
    channel_send(socket, &(struct reply){ result }, sizeof(struct reply), passed);
    if (passed >= 0)
        close(passed);
}

static int bind_node(const struct request *request, pid_t pid)
{
    struct node *node;

    files_settle();
    int error = node_of_process(pid, request->arg[0], false, &node);
    if (error)
        return error;
    /* No library can be blamed for passing over a port that is down. */
    return options.chaos && node_is_recovering(node) ? -EAGAIN : (int)node->number;
}

static int open_device(int socket, const struct request *request, pid_t pid, int *page_fd)
{
    struct node *node;

    if (request->arg[1] >= options.units || options.hidden_units >> request->arg[1] & 1)
        return -ENOENT;
    if (options.no_permission)
        return -EACCES;
    files_settle();
    int error = node_of_process(pid, request->arg[0], true, &node);
    if (error)
        return error;
    int own = dup(socket);
    if (own < 0)
        return -ENFILE;
    loop_add(&file_create(node, request->arg[1], page_fd)->socket, own, on_device_message);
    return 0;
}

static int64_t serve_file(const struct request *request, pid_t pid, int given, int *passed)
{
    struct file *file = file_with_id(request->arg[0]);

    if (!file)
        return -EBADF;
    if (!file->context)
        return rule_broken(RULE_NO_CONTEXT, pid, "mmap");
    if (request->operation == OP_FAULTS)
        return first_touch_watch(file, pid, given, request->arg[1]);
    if (request->operation == OP_VIEW) {
        *passed = dup(file->context->memory);
        return *passed < 0 ? -ENFILE : 0;
    }

    struct mapping_request mapping = { pid, request->arg[1], request->arg[2], (int)request->arg[3],
                                       (int)request->arg[4] };
    return mapping_open(file, &mapping, passed);
}

static int64_t serve(int socket, const struct request *request, pid_t pid, int given, int *passed)
{
    switch (request->operation) {
    case OP_BIND:
        return bind_node(request, pid);
    case OP_OPEN:
        return open_device(socket, request, pid, passed);
    case OP_MAP:
    case OP_VIEW:
    case OP_FAULTS:
        return serve_file(request, pid, given, passed);
    case OP_SETTLE:
        files_settle();
        return 0;
    case OP_UNMAPPED:
        tids_lose_pages(pid, request->arg[0], request->arg[1], request->arg[2]);
        return 0;
    case OP_WERE_UNMAPPED:
        tids_have_lost_pages(pid, request->arg[0], request->arg[1]);
        return 0;
    case OP_INJECT:
        return inject_serve(request->arg[0], request->arg[1]);
    default:
        return -EINVAL;
    }
}

static void on_first_message(struct watch *watch)
{
    struct request request;
    pid_t pid;
    int given = -1, passed = -1;
    ssize_t size = receive_request(watch->fd, &request, &pid, &given);

    if (size < 0)
        return;
    if (size == sizeof(request)) {
        int64_t result = serve(watch->fd, &request, pid, given, &passed);
        reply(watch->fd, result, passed);
    }
    if (given >= 0)
        close(given);
    loop_remove(watch);
    free(watch);
}

static void on_connection(struct watch *listener)
{
    int socket = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

    if (socket >= 0)
        loop_add(allocate(sizeof(struct watch)), socket, on_first_message);
    else if (errno == EMFILE || errno == ENFILE)
        die("out of descriptors; raise the hard limit on open files");
}

void server_start(void)
{
    static struct watch listener;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", sysfs_root());
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        die("cannot listen on %s: %s", address.sun_path, strerror(errno));
    loop_add(&listener, fd, on_connection);
}
