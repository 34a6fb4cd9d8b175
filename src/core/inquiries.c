#include "core/inquiries.h"

#include "base/system.h"
#include "core/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOST_CALLERS = 128, PAUSE_PER_WORK = 9, OVERFLOW_UID = 65534 };

#define LEAST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE SECOND

void inquiries_open(struct inquiries *inquiries)
{
    static _Atomic unsigned opened;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    socklen_t length =
        offsetof(struct sockaddr_un, sun_path) + 1 +
        snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                 INQUIRY_PREFIX "%08x%016" PRIx64, (int)getpid(), opened++, system_random());
    int fd = fd_adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, length) || listen(fd, MOST_CALLERS))) {
        fd_close(fd);
        fd = -1;
    }
    *inquiries = (struct inquiries){ .listener = fd };
}

void inquiries_close(struct inquiries *inquiries)
{
    fd_close(inquiries->listener);
}

static bool namespace_maps_every_user(void)
{
    int fd = fd_adopt(open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC));
    char map[64] = "";
    bool is_whole = fd >= 0 && read(fd, map, sizeof(map) - 1) > 0 && strstr(map, " 4294967295");

    fd_close(fd);
    return is_whole;
}

/* All the users that a user namespace does not map have the same uid in it. */
static bool is_our_user(int fd)
{
    struct ucred caller;
    socklen_t length = sizeof(caller);

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &length) && caller.uid == geteuid() &&
           (caller.uid != OVERFLOW_UID || namespace_maps_every_user());
}

/* False if nobody is waiting, or no descriptor is free.  Makes @report if it is still NULL. */
static bool answer_caller(int listener, struct endpoint *ep, char **report)
{
    unsigned plugs = stdio_plug();
    int fd = fd_adopt(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    bool may_ask = fd >= 0 && is_our_user(fd);

    stdio_unplug(plugs);
    if (fd < 0)
        return false;
    if (may_ask && !*report)
        *report = snapshot_take(ep);
    const char *answer = may_ask ? *report : INQUIRY_REFUSED;

    if (answer)
        send(fd, answer, strlen(answer), MSG_NOSIGNAL);
    fd_close(fd);
    return true;
}

void inquiries_answer(struct inquiries *inquiries, struct endpoint *ep)
{
    uint64_t start = clock_now();
    char *report = NULL;

    for (unsigned i = 0; i < MOST_CALLERS && answer_caller(inquiries->listener, ep, &report); i++)
        continue;
    free(report);
    uint64_t now = clock_now();

    inquiries->resume_at = now + MIN(LEAST_PAUSE + PAUSE_PER_WORK * (now - start), LONGEST_PAUSE);
}
