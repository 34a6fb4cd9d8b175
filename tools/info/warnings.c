/* What on this host will hurt, and the cure. */
#include "hal_gen1/gen1.h"
#include "hal_udp/interface.h"
#include "info.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { AMPLE_LOCK_LIMIT = 1024 * MIB };

static void write_warning(const char *subject, const char *problem, const char *cure)
{
    const char *stop = strchr(problem, '?') ? "" : ".";

    write_item("subject problem cure", subject, text_of("%s%s", problem, stop), cure);
}

static void check_socket_buffer(const struct config *config, int option, const char *limit)
{
    int fd = socket(AF_INET, SOCK_DGRAM, 0), bytes = (int)config->udp_buffer;
    socklen_t length = sizeof(bytes);

    if (fd < 0)
        return;
    /* The kernel reports twice what it grants. */
    if (!setsockopt(fd, SOL_SOCKET, option, &bytes, length) &&
        !getsockopt(fd, SOL_SOCKET, option, &bytes, &length) &&
        (uint32_t)bytes / 2 < config->udp_buffer)
        write_warning(
            limit,
            text_of("A socket buffer is held to %d KiB, which may slow UDP on a fast link",
                    bytes / 2 / KIB),
            text_of("As root: sysctl -w %s=%u", limit, config->udp_buffer));
    close(fd);
}

static void check_lock_limit(void)
{
    struct rlimit limit;

    if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur < AMPLE_LOCK_LIMIT)
        write_warning("ulimit -l",
                      text_of("The lock limit is %lu KiB, so without CAP_IPC_LOCK the adapter can "
                              "place little data by itself",
                              (unsigned long)(limit.rlim_cur / KIB)),
                      "Set memlock to unlimited in /etc/security/limits.conf, and for the batch "
                      "system's daemon.");
}

/* Ranks are siblings, which Yama treats more strictly than a parent and its child. */
static bool siblings_can_read(void)
{
    static char byte;
    struct iovec part = { &byte, 1 };
    int status = 0;
    pid_t target = fork();

    if (!target) {
        alarm(10);
        _exit(pause());
    }
    pid_t reader = target < 0 ? -1 : fork();

    if (!reader)
        _exit(process_vm_readv(target, &part, 1, &part, 1, 0) != 1);
    if (reader > 0)
        waitpid(reader, &status, 0);
    if (target > 0 && !kill(target, SIGKILL))
        waitpid(target, NULL, 0);
    return !status;
}

/* The library may have given the advice in @known, which has a warning of its own. */
static void pass_on_complaints(const struct trial *trial, const char *known)
{
    unsigned harmless = trial->count - (trial->count && !trial->opened);

    for (unsigned i = 0; i < harmless; i++) {
        if (strcmp(trial->complaints[i], known) != 0)
            write_warning("settings", trial->complaints[i], "Correct it, or unset it.");
    }
    if (!trial->opened)
        write_warning("endpoint", trial->count ? trial->complaints[harmless] : "It fails",
                      "No endpoint opens until that is corrected.");
}

/* Such a host has a network, and yet its jobs could reach no other. */
static void check_for_address(const struct config *config)
{
    struct interfaces interfaces;
    bool has_link = false;

    interfaces_choose(config->udp_interface, &interfaces, &(struct failure){ 0 });
    for (unsigned i = 0; i < interfaces.count; i++)
        has_link |= !interfaces.all[i].is_on_loopback && interfaces.all[i].rank != RANK_DOWN;
    if (has_link && interfaces.all[0].is_chosen && interfaces.all[0].rank == RANK_LOOPBACK)
        write_warning("address", "Only loopback is chosen for UDP, so no other host can be reached",
                      "Give an interface an address that the other hosts reach, or name one in "
                      "PSM2_UDP_IFACE.");
    free(interfaces.all);
}

void warn_of_trouble(const struct config *config, const struct trial *trial)
{
    struct failure unused = { "" };

    write_section("warnings");
    if (config->devices & DEVICE_NETWORK && gen1_udp_is_by_default(config) &&
        (gen1_explain_later_chip(&unused) || gen1_explain_missing_node(&unused)))
        write_warning("adapter", unused.text, "Until then, UDP may take a slower network.");
    pass_on_complaints(trial, unused.text);
    if (config->devices & DEVICE_SHM && config->kassist != KASSIST_NONE && !siblings_can_read())
        write_warning(
            "process_vm_readv",
            "It is refused, so a large local message stalls for 10 to 20 ms if its sender goes off "
            "to compute",
            "As root: sysctl -w kernel.yama.ptrace_scope=0; or give the container CAP_SYS_PTRACE.");
    if (!(config->devices & DEVICE_NETWORK))
        return;
    if (gen1_is_chosen(config)) {
        check_lock_limit();
    } else {
        check_for_address(config);
        check_socket_buffer(config, SO_RCVBUF, "net.core.rmem_max");
        check_socket_buffer(config, SO_SNDBUF, "net.core.wmem_max");
    }
}
