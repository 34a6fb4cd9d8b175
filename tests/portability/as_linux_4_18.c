/* Usage: as-linux-4.18 COMMAND...
 * Runs a command, for which the system calls that came after Linux 4.18, and UDP_GRO, fail as they
 * do there. */
#include "base/platform.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_NEWER_CALL = 335, PIDFD_OPEN = 434, EXIT_SKIPPED = 77 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(comparison, value, skipped) BPF_JUMP(BPF_JMP | (comparison), value, 0, skipped)
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)

static int filter_works(void)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return syscall(PIDFD_OPEN, getpid(), 0) < 0 && errno == ENOSYS &&
           setsockopt(fd, IPPROTO_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)) && errno == ENOPROTOOPT;
}

int main(int count, char **arguments)
{
    struct sock_filter filter[] = {
        LOAD(nr),
        UNLESS(BPF_JGE, FIRST_NEWER_CALL, 1),
        RETURN(SECCOMP_RET_ERRNO | ENOSYS),
        UNLESS(BPF_JEQ, SYS_setsockopt, 5),
        LOAD(args[1]),
        UNLESS(BPF_JEQ, IPPROTO_UDP, 3),
        LOAD(args[2]),
        UNLESS(BPF_JEQ, UDP_GRO, 1),
        RETURN(SECCOMP_RET_ERRNO | ENOPROTOOPT),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        puts("Skipped: this system has no seccomp filters");
        return EXIT_SKIPPED;
    }
    if (count < 2 || !filter_works()) {
        fputs("as-linux-4.18: no command, or the filter has no effect\n", stderr);
        return 2;
    }
    execvp(arguments[1], arguments + 1);
    perror(arguments[1]);
    return 127;
}
