#include "hal_gen1/sysfs.h"

#include "base/system.h"
#include "hal_gen1/gen1.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLASS_DIRECTORY "/sys/class/infiniband"

enum { TEXT_MAX = 128, STATE_ACTIVE = 4, PHYSICAL_LINK_UP = 5 };

PRINTF_LIKE(1, 2) static bool exists(const char *format, ...)
{
    char path[PATH_MAX];
    struct stat status;
    va_list args;

    va_start(args, format);
    vsnprintf(path, sizeof(path), format, args);
    va_end(args);
    return stat(path, &status) == 0;
}

/* A file that cannot be read gives an empty text. */
static void read_text(const struct gen1_unit *unit, const char *name, char text[TEXT_MAX])
{
    char path[2 * GEN1_PATH_MAX];
    int state = cancel_disable();
    ssize_t length = 0;

    snprintf(path, sizeof(path), "%s/%s", unit->directory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        length = read(fd, text, TEXT_MAX - 1);
        close(fd);
    }
    text[MAX(length, 0)] = '\0';
    cancel_restore(state);
}

long gen1_read_number(const struct gen1_unit *unit, const char *format, ...)
{
    char name[GEN1_PATH_MAX], text[TEXT_MAX], *end;
    va_list args;

    va_start(args, format);
    vsnprintf(name, sizeof(name), format, args);
    va_end(args);
    read_text(unit, name, text);
    long number = strtol(text, &end, 0);

    return end == text ? -1 : number;
}

static bool is_hfi1(const char *name)
{
    char path[PATH_MAX], target[PATH_MAX];

    snprintf(path, sizeof(path), CLASS_DIRECTORY "/%s/device/driver", name);
    ssize_t length = readlink(path, target, sizeof(target));

    return length >= 5 && !memcmp(target + length - 5, "/hfi1", 5);
}

static bool has_interrupt_of(const char *name, unsigned number)
{
    char path[PATH_MAX];
    bool found = false;

    snprintf(path, sizeof(path), CLASS_DIRECTORY "/%s/device/msi_irqs", name);
    DIR *interrupts = opendir(path);

    if (!interrupts)
        return false;
    for (struct dirent *entry; !found && (entry = readdir(interrupts));)
        found = exists("/proc/irq/%s/hfi1_%u", entry->d_name, number);
    closedir(interrupts);
    return found;
}

/* Counts the driver's directories that have the interrupts of @unit, or with @any all of them, and
 * gives @unit the last. */
static unsigned match_directories(struct gen1_unit *unit, bool any)
{
    int state = cancel_disable();
    DIR *class = opendir(CLASS_DIRECTORY);
    unsigned count = 0;

    for (struct dirent *entry; class && (entry = readdir(class));) {
        const char *name = entry->d_name;

        if (is_hfi1(name) && (any || has_interrupt_of(name, unit->number))) {
            snprintf(unit->directory, sizeof(unit->directory), CLASS_DIRECTORY "/%.64s", name);
            count++;
        }
    }
    if (class)
        closedir(class);
    cancel_restore(state);
    return count;
}

/* udev may name the directory after the PCI address.  Only the names of its interrupts then tie it
 * to a device node, unless there is just one of each: a container may have one node of several. */
static bool find_directory(struct gen1_unit *unit)
{
    snprintf(unit->directory, sizeof(unit->directory), CLASS_DIRECTORY "/hfi1_%u", unit->number);
    return exists("%s/nctxts", unit->directory) || match_directories(unit, false) ||
           (gen1_device_nodes() == 1U << unit->number && match_directories(unit, true) == 1);
}

bool gen1_find_any_directory(struct gen1_unit *unit)
{
    return match_directories(unit, true);
}

/* Opening the unit checks the revision again, so one that sysfs does not show may pass here. */
static unsigned read_revision(const struct gen1_unit *unit)
{
    static const char label[] = "ChipRev ";
    char text[TEXT_MAX];

    read_text(unit, "boardversion", text);
    const char *at = strstr(text, label);

    return at ? strtoul(at + strlen(label), NULL, 10) : CHIP_REVISION;
}

static uint64_t read_subnet(const struct gen1_unit *unit)
{
    char text[TEXT_MAX], *at = text;
    uint64_t subnet = 0;

    read_text(unit, "ports/1/gids/0", text);
    for (int group = 0; group < 4; group++) {
        subnet = subnet << 16 | strtoul(at, &at, 16);
        at += *at == ':';
    }
    return subnet;
}

/* Returns 0 unless the port can carry data. */
static uint16_t read_active_lid(const struct gen1_unit *unit)
{
    if (gen1_read_number(unit, "ports/1/phys_state") != PHYSICAL_LINK_UP ||
        gen1_read_number(unit, "ports/1/state") != STATE_ACTIVE)
        return 0;
    long lid = gen1_read_number(unit, "ports/1/lid");

    return lid > 0 && lid < LID_MULTICAST ? lid : 0;
}

static uint32_t read_count(const struct gen1_unit *unit, const char *name)
{
    long count = gen1_read_number(unit, "%s", name);

    return MAX(count, 0);
}

bool gen1_read_unit(unsigned number, struct gen1_unit *unit)
{
    *unit = (struct gen1_unit){ .number = number };
    if (number >= GEN1_MAX_UNITS || !exists("/dev/hfi1_%u", number) || !find_directory(unit))
        return false;
    unit->revision = read_revision(unit);
    unit->numa_node = (int)gen1_read_number(unit, "device/numa_node");
    unit->contexts = read_count(unit, "nctxts");
    unit->free_contexts = read_count(unit, "nfreectxts");
    unit->subnet = read_subnet(unit);
    unit->active = read_active_lid(unit) != 0;
    return true;
}

static struct gen1_level read_level(const struct gen1_unit *unit, unsigned level)
{
    long channel = gen1_read_number(unit, "ports/1/sl2sc/%u", level);

    if (channel < 0 || channel >= SERVICE_LEVELS || channel == LANE_MANAGEMENT)
        return (struct gen1_level){ 0 };
    long lane = gen1_read_number(unit, "ports/1/sc2vl/%ld", channel);

    if (lane < 0 || lane >= LANE_MANAGEMENT)
        return (struct gen1_level){ 0 };
    long mtu = gen1_read_number(unit, "ports/1/vl2mtu/%ld", lane);

    return (struct gen1_level){ .channel = channel, .lane = lane, .mtu = MAX(mtu, 0) };
}

bool gen1_read_port(const struct gen1_unit *unit, struct gen1_port *port)
{
    struct gen1_port found = { .lid = read_active_lid(unit) };

    if (!found.lid)
        return false;
    found.lmc = read_count(unit, "ports/1/lid_mask_count") & 7;
    found.gbps = read_count(unit, "ports/1/rate");
    for (unsigned level = 0; level < SERVICE_LEVELS; level++)
        found.levels[level] = read_level(unit, level);
    if (read_active_lid(unit) != found.lid)
        return false; /* the link dropped while its tables were read */
    *port = found;
    return true;
}

bool gen1_port_differs(const struct gen1_unit *unit, const struct gen1_port *port, uint32_t levels)
{
    for (; levels; levels &= levels - 1) {
        const struct gen1_level *known = &port->levels[__builtin_ctz(levels)];
        struct gen1_level now = read_level(unit, __builtin_ctz(levels));

        if (now.channel != known->channel || now.lane != known->lane || now.mtu != known->mtu)
            return true;
    }
    return read_count(unit, "ports/1/lid") != port->lid ||
           (read_count(unit, "ports/1/lid_mask_count") & 7) != port->lmc;
}

bool gen1_offers_partition(const struct gen1_unit *unit, uint16_t key)
{
    enum { KEYS = 16, PARTITION = 0x7fff };

    for (unsigned i = 0; i < KEYS; i++) {
        if (gen1_read_number(unit, "ports/1/pkeys/%u", i) == key)
            return (key & PARTITION) != PARTITION && (key & PARTITION) != 0;
    }
    return false;
}

bool gen1_iommu_translates(const struct gen1_unit *unit)
{
    char type[TEXT_MAX];

    read_text(unit, "device/iommu_group/type", type);
    return !strncmp(type, "DMA", strlen("DMA"));
}

/* The interfaces of other partitions are named after the port's own, and so sort behind it. */
bool gen1_find_ip_interface(const struct gen1_unit *unit, char name[IF_NAMESIZE])
{
    char path[2 * GEN1_PATH_MAX];
    int state = cancel_disable();

    snprintf(path, sizeof(path), "%s/device/net", unit->directory);
    DIR *interfaces = opendir(path);

    name[0] = '\0';
    for (struct dirent *entry; interfaces && (entry = readdir(interfaces));) {
        if (entry->d_name[0] != '.' && (!name[0] || strcmp(entry->d_name, name) < 0))
            snprintf(name, IF_NAMESIZE, "%.*s", IF_NAMESIZE - 1, entry->d_name);
    }
    if (interfaces)
        closedir(interfaces);
    cancel_restore(state);
    return name[0];
}

uint32_t gen1_device_nodes(void)
{
    uint32_t nodes = 0;

    for (unsigned number = 0; number < GEN1_MAX_UNITS; number++)
        nodes |= (uint32_t)exists("/dev/hfi1_%u", number) << number;
    return nodes;
}

unsigned gen1_count_units(void)
{
    uint32_t nodes = gen1_device_nodes();

    return nodes ? 32 - __builtin_clz(nodes) : 0;
}

bool gen1_query_unit(unsigned unit, struct gen1_unit_info *info)
{
    struct gen1_unit found;

    if (!gen1_read_unit(unit, &found))
        return false;
    *info = (struct gen1_unit_info){ .active = found.active && found.revision == CHIP_REVISION,
                                     .supported = found.revision == CHIP_REVISION,
                                     .contexts = found.contexts,
                                     .free_contexts = found.free_contexts };
    return true;
}
