/* What the launcher knows of the network: the address that it talks to other hosts from, and the
 * interfaces that the user has named to it. */
#include "hal_udp/interface.h"

#include <dirent.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_CONNECTIONS = 256, MOST_ANCESTORS = 4 };

/* This user's TCP connections to other hosts. */
struct connections {
    struct interfaces *interfaces;
    unsigned count;
    struct {
        unsigned long inode;
        struct interface *from;
    } all[MOST_CONNECTIONS];
};

static struct interface *find_by_hex(struct interfaces *interfaces, const char *digits)
{
    struct hal_address address = hal_address_of((uint64_t)ntohl(strtoul(digits, NULL, 16)) << 16);

    for_each_interface(interface, interfaces) {
        if (address_is_in_subnet(&interface->address, &address, 128))
            return interface;
    }
    return NULL;
}

static bool is_routed_host(const struct interfaces *interfaces)
{
    for_each_interface(interface, interfaces) {
        if (interface->is_on_loopback && interface->rank >= RANK_ROUTED_HOST)
            return true;
    }
    return false;
}

/* The address of a routed host's link may lead no further than its other end. */
static bool may_stand_for_host(const struct interfaces *interfaces,
                               const struct interface *interface)
{
    return interface->rank >= RANK_LINK_LOCAL && hal_address_is_mapped(&interface->address) &&
           (interface->is_on_loopback || interface->prefix < LEAST_POINT_TO_POINT_PREFIX ||
            !is_routed_host(interfaces));
}

static void read_connection(char *line, void *context)
{
    struct connections *connections = context;
    char local[9], remote[9], state[3], uid[16], inode[24];

    if (sscanf(line, "%*s %8[^:]%*s %8[^:]%*s %2s %*s %*s %*s %15s %*s %23s", local, remote, state,
               uid, inode) != 5 ||
        strtoul(state, NULL, 16) != TCP_ESTABLISHED || strtoul(uid, NULL, 10) != geteuid())
        return;
    struct interface *from = find_by_hex(connections->interfaces, local);

    if (from && may_stand_for_host(connections->interfaces, from) &&
        !find_by_hex(connections->interfaces, remote) && connections->count < MOST_CONNECTIONS) {
        connections->all[connections->count].inode = strtoul(inode, NULL, 10);
        connections->all[connections->count++].from = from;
    }
}

/* The inode of the socket that an entry of /proc/PID/fd stands for, or 0. */
static unsigned long socket_inode(DIR *folder, const char *name)
{
    static const char prefix[] = "socket:[";
    char target[48] = "";

    if (readlinkat(dirfd(folder), name, target, sizeof(target) - 1) < 0 ||
        strncmp(target, prefix, strlen(prefix)) != 0)
        return 0;
    return strtoul(target + strlen(prefix), NULL, 10);
}

/* False if @pid has none of them. */
static bool raise_those_held_by(const struct connections *connections, long pid)
{
    char path[48];
    bool has_any = false;

    snprintf(path, sizeof(path), "/proc/%ld/fd", pid);
    DIR *folder = opendir(path);

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        unsigned long inode = socket_inode(folder, entry->d_name);

        for (unsigned i = 0; inode && i < connections->count; i++) {
            if (connections->all[i].inode == inode) {
                connections->all[i].from->rank = RANK_LAUNCHER;
                has_any = true;
            }
        }
    }
    if (folder)
        closedir(folder);
    return has_any;
}

static void read_parent(char *line, void *parent)
{
    if (!strncmp(line, "PPid:", strlen("PPid:")))
        *(long *)parent = strtol(line + strlen("PPid:"), NULL, 10);
}

static long parent_of(long pid)
{
    char path[48];
    long parent = 0;

    snprintf(path, sizeof(path), "/proc/%ld/status", pid);
    visit_lines(path, read_parent, &parent);
    return parent;
}

/* Scripts may stand between the launcher's daemon and us.  A program with no launcher may have met
 * its peer by itself. */
void clue_launcher_connections(struct interfaces *interfaces)
{
    struct connections connections = { .interfaces = interfaces };
    unsigned choices = 0;
    long pid = getppid();

    for_each_interface(interface, interfaces)
        choices += may_stand_for_host(interfaces, interface);
    if (choices > 1)
        visit_lines("/proc/thread-self/net/tcp", read_connection, &connections);
    if (!connections.count)
        return;
    for (unsigned i = 0; pid > 0 && i < MOST_ANCESTORS; i++, pid = parent_of(pid)) {
        if (raise_those_held_by(&connections, pid))
            return;
    }
    raise_those_held_by(&connections, getpid());
}

struct parameter {
    const char *name;
    char value[CONFIG_TEXT_MAX];
};

static void read_parameter(char *line, void *context)
{
    struct parameter *parameter = context;
    char name[64], value[sizeof(parameter->value)];

    if (sscanf(line, " %63[^= \t] =%*[ \t\"]%255[^\"\r\n]", name, value) == 2 ||
        sscanf(line, " %63[^= \t] =%255[^\"\r\n]", name, value) == 2) {
        if (!strcmp(name, parameter->name))
            memcpy(parameter->value, value, sizeof(value));
    }
}

/* The last of Open MPI's places counts: the site's file, the user's, the environment. */
static const char *open_mpi_parameter(struct parameter *parameter)
{
    char text[PATH_MAX];

    visit_lines("/etc/openmpi/openmpi-mca-params.conf", read_parameter, parameter);
    snprintf(text, sizeof(text), "%s/.openmpi/mca-params.conf",
             getenv("HOME") ? getenv("HOME") : "");
    visit_lines(text, read_parameter, parameter);
    snprintf(text, sizeof(text), "OMPI_MCA_%s", parameter->name);
    return getenv(text) ? getenv(text) : parameter->value;
}

static bool take_hint(struct interfaces *interfaces, const char *list)
{
    bool is_taken = false;

    for_each_interface(interface, interfaces) {
        if (list && interface->rank >= RANK_CONTAINER_BRIDGE && interface->rank != RANK_LOOPBACK &&
            interface_position_in(interface, list) >= 0) {
            interface->address.link |= LINK_IS_HINTED;
            interface->rank = interface->rank == RANK_LINK_LOCAL ? RANK_LAUNCHER : RANK_HINTED;
            is_taken = true;
        }
    }
    return is_taken;
}

/* What the user has told the MPI about TCP holds for us too.  The first that fits counts. */
void clue_launcher_settings(struct interfaces *interfaces)
{
    static const char *const variables[] = { "FI_TCP_IFACE", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE",
                                             "I_MPI_HYDRA_IFACE", "HYDRA_IFACE" };
    struct parameter included = { .name = "btl_tcp_if_include" },
                     excluded = { .name = "btl_tcp_if_exclude" };
    const char *unwanted = open_mpi_parameter(&excluded);
    bool is_taken = take_hint(interfaces, open_mpi_parameter(&included));

    for (size_t i = 0; i < ARRAY_SIZE(variables) && !is_taken; i++)
        is_taken = take_hint(interfaces, getenv(variables[i]));
    for_each_interface(interface, interfaces) {
        if (!is_taken && interface_position_in(interface, unwanted) >= 0)
            interface->rank = MIN(interface->rank, RANK_EXCLUDED);
    }
}
