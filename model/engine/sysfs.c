#include "sysfs.h"
#include "channel.h"
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_ROOT = 100 /* a socket's path is short */, NAME_SIZE = 256 };
enum { IRQS_PER_UNIT = 4, CONGESTION_INDICES = 128, SERVICE_LEVELS = 32 };

static char *root;

void sysfs_make_root(void)
{
    const char *parent = getenv("TMPDIR");
    char *real = realpath(parent && *parent ? parent : "/tmp", NULL);

    if (!real || asprintf(&root, "%s/psm2-model.XXXXXX", real) < 0)
        die("cannot use TMPDIR: %s", strerror(errno));
    free(real);
    if (strlen(root) > LONGEST_ROOT || strpbrk(root, "*?[\\"))
        die("%s is too long for a socket, or looks like a pattern; set TMPDIR", root);
    if (!mkdtemp(root))
        die("cannot create %s: %s", root, strerror(errno));
}

const char *sysfs_root(void)
{
    return root;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void sysfs_remove_root(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Makes the directory, with its parents, and opens it. */
__attribute__((format(printf, 2, 3))) static int enter(unsigned node, const char *format, ...)
{
    char path[2 * NAME_SIZE];
    va_list arguments;
    int length = snprintf(path, sizeof(path), "%s/%u/", root, node);

    va_start(arguments, format);
    vsnprintf(path + length, NAME_SIZE, format, arguments);
    va_end(arguments);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash; slash = strchr(slash, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash++ = '/';
    }
    mkdir(path, 0755);

    int directory = open(path, O_PATH | O_CLOEXEC);
    if (directory < 0)
        die("cannot create %s: %s", path, strerror(errno));
    return directory;
}

/* The file is never empty meanwhile, since a client may be reading it. */
static void put_bytes(int directory, const char *name, const void *bytes, size_t size)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

    if (fd < 0 || write(fd, bytes, size) != (ssize_t)size || ftruncate(fd, (off_t)size) < 0)
        die("cannot write %s under %s: %s", name, root, strerror(errno));
    close(fd);
}

__attribute__((format(printf, 3, 4))) static void put(int directory, const char *name,
                                                      const char *format, ...)
{
    char text[NAME_SIZE];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(text, sizeof(text) - 1, format, arguments);
    va_end(arguments);
    text[length] = '\n';
    put_bytes(directory, name, text, length + 1);
}

static void put_link(int directory, const char *name, const char *target)
{
    if (symlinkat(target, directory, name) < 0)
        die("cannot create %s under %s: %s", name, root, strerror(errno));
}

/* Buses run against unit numbers, so that the order of the names tells nothing. */
static unsigned pci_bus(const struct unit *unit)
{
    return 0x80 + options.units - unit->number;
}

static const char *unit_name(const struct unit *unit)
{
    static char name[NAME_SIZE / 8];

    snprintf(name, sizeof(name), options.renamed ? "opap%us0" : "hfi1_%u",
             options.renamed ? pci_bus(unit) : unit->number);
    return name;
}

static int enter_unit(const struct unit *unit, const char *below)
{
    return enter(unit->node, "sys/class/infiniband/%s/%s", unit_name(unit), below);
}

void sysfs_add_node(unsigned node)
{
    int parameters = enter(node, "sys/module/hfi1/parameters");

    put(parameters, "user_credit_return_threshold", "%u", options.credit_threshold);
    put(parameters, "num_user_contexts", "%u", options.contexts);
    put(parameters, "rcvhdrcnt", "%u", options.header_count);
    put(parameters, "max_mtu", "%u", options.mtu);
    close(parameters);
    close(enter(node, "sys/bus/pci/drivers/hfi1"));
}

static void add_device_node(const struct unit *unit)
{
    int directory = enter(unit->node, "dev");
    char name[NAME_SIZE];

    snprintf(name, sizeof(name), "hfi1_%u", unit->number);
    put_bytes(directory, name, "", 0);
    if (fchmodat(directory, name, options.no_permission ? 0 : 0666, 0))
        die("cannot set the mode of %s: %m", name);
    close(directory);
}

/* Only the last interrupt bears the unit's plain name. */
static void add_interrupts(const struct unit *unit, const char *pci)
{
    int list = enter(unit->node, "%s/msi_irqs", pci);

    for (unsigned i = 0; i < IRQS_PER_UNIT; i++) {
        unsigned irq = FIRST_IRQ + unit->number * IRQS_PER_UNIT + i;
        char name[NAME_SIZE];
        snprintf(name, sizeof(name), "%u", irq);
        put(list, name, "msix");
        snprintf(name, sizeof(name), " sdma%u", i);
        close(enter(unit->node, "proc/irq/%u/hfi1_%u%s", irq, unit->number,
                    i + 1 < IRQS_PER_UNIT ? name : ""));
    }
    close(list);
}

static void add_iommu_group(const struct unit *unit, int pci_device)
{
    int group = enter(unit->node, "sys/kernel/iommu_groups/%u", unit->number);
    char link[NAME_SIZE];

    put(group, "type", "%s", options.iommu);
    close(group);
    snprintf(link, sizeof(link), "../../../kernel/iommu_groups/%u", unit->number);
    put_link(pci_device, "iommu_group", link);
}

/* Only their names: the second is that of a partition. */
static void add_ip_interfaces(const struct unit *unit, const char *pci)
{
    close(enter(unit->node, "%s/net/ib%u", pci, unit->number));
    close(enter(unit->node, "%s/net/ib%u.8002", pci, unit->number));
}

static void add_pci_device(const struct unit *unit, int class_entry)
{
    char link[NAME_SIZE], path[NAME_SIZE / 2];

    snprintf(path, sizeof(path), "sys/devices/pci" PCI_DOMAIN ":80/" PCI_DOMAIN ":%02x:00.0",
             pci_bus(unit));
    snprintf(link, sizeof(link), "../../../%s", path + strlen("sys/"));
    put_link(class_entry, "device", link);

    int directory = enter(unit->node, "%s", path);
    put(directory, "numa_node", "%d", options.numa_nodes[unit->number]);
    put(directory, "vendor", "0x8086");
    put(directory, "device", "0x24f0");
    put_link(directory, "driver", "../../../bus/pci/drivers/hfi1");
    if (options.iommu)
        add_iommu_group(unit, directory);
    close(directory);
    if (!options.no_ipoib)
        add_ip_interfaces(unit, path);
    add_interrupts(unit, path);
}

static void add_table(const struct unit *unit, const char *path, unsigned size,
                      unsigned (*entry)(unsigned))
{
    int directory = enter_unit(unit, path);

    for (unsigned i = 0; i < size; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof(name), "%u", i);
        put(directory, name, entry == port_pkey ? "0x%04x" : "%u", entry(i));
    }
    close(directory);
}

static void add_congestion_tables(const struct unit *unit)
{
    struct __attribute__((packed)) {
        uint32_t sl_map;
        uint16_t port_control;
        struct level {
            uint8_t increase, unused;
            uint16_t timer;
            uint8_t threshold, minimum;
        } levels[SERVICE_LEVELS];
    } settings = { .sl_map = UINT32_MAX, .port_control = 1 };
    uint16_t table[1 + CONGESTION_INDICES] = { CONGESTION_INDICES - 1 };
    int directory = enter_unit(unit, "ports/1/CCMgtA");

    for (unsigned sl = 0; sl < SERVICE_LEVELS; sl++)
        settings.levels[sl] = (struct level){ .increase = 5, .timer = 10, .threshold = 8 };
    for (unsigned i = 0; i < CONGESTION_INDICES; i++)
        table[1 + i] = i * 16;
    put_bytes(directory, options.quirks & QUIRK_CC_SETTINGS ? "cc_settings_bin" : "cc_setting_bin",
              &settings, sizeof(settings));
    put_bytes(directory, "cc_table_bin", table, sizeof(table));
    close(directory);
}

static void add_port(const struct unit *unit)
{
    int gids = enter_unit(unit, "ports/1/gids");

    put(gids, "0", "fe80:0000:0000:%04x:0011:7501:%04x:%04x",
        options.separate_rails ? unit->number : 0, unit->node, unit->number);
    put(gids, "../lid_mask_count", "%u", options.lmc);
    put(gids, "../rate", "100 Gb/sec (4X EDR)");
    put(gids, "../link_layer", "InfiniBand");
    close(gids);
    add_table(unit, "ports/1/pkeys", PKEYS, port_pkey);
    sysfs_show_levels(unit);
    add_table(unit, "ports/1/sc2vl", 32, port_sc_to_vl);
    add_table(unit, "ports/1/vl2mtu", 16, port_vl_mtu);
    if (options.congestion_control)
        add_congestion_tables(unit);
}

void sysfs_add_unit(const struct unit *unit)
{
    int directory = enter_unit(unit, "");

    put(directory, "nctxts", "%u", options.contexts);
    put(directory, "boardversion", "ChipABI 3.0, ChipRev %u.17, SW Compat 3", options.chip);
    put(directory, "node_guid", "0011:7501:%04x:%04x", unit->node, unit->number);
    put(directory, "uevent", "NAME=%s", unit_name(unit));
    add_pci_device(unit, directory);
    close(directory);
    if (!(options.hidden_units >> unit->number & 1))
        add_device_node(unit);
    add_port(unit);
    sysfs_show_contexts(unit);
}

void sysfs_show_port(const struct unit *unit)
{
    static const struct {
        const char *physical, *logical;
    } names[] = {
        [LINK_DOWN] = { "2: Polling", "1: DOWN" },
        [LINK_POLLING] = { "2: Polling", "1: DOWN" },
        [LINK_EXCHANGE] = { "4: PortConfigurationTraining", "1: DOWN" },
        [LINK_INIT] = { "5: LinkUp", "2: INIT" },
        [LINK_ARMED] = { "5: LinkUp", "3: ARMED" },
        [LINK_ACTIVE] = { "5: LinkUp", "4: ACTIVE" },
    };
    int port = enter_unit(unit, "ports/1");

    put(port, "lid", "0x%x", unit->link.lid);
    put(port, "phys_state", "%s", names[unit->shown].physical);
    put(port, "state", "%s", names[unit->shown].logical);
    close(port);
}

void sysfs_show_levels(const struct unit *unit)
{
    add_table(unit, "ports/1/sl2sc", SERVICE_LEVELS,
              unit->has_other_levels ? port_other_sl_to_sc : port_sl_to_sc);
}

void sysfs_show_contexts(const struct unit *unit)
{
    int directory = enter_unit(unit, "");

    put(directory, "nfreectxts", "%u", unit_free_contexts(unit));
    close(directory);
}
