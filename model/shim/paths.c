#include "paths.h"
#include "device.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PCI_ROOT "/sys/devices/pci" PCI_DOMAIN ":80"

static const char *after(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(name, prefix, length) == 0 ? name + length : NULL;
}

static bool is_within(const char *name, const char *directory)
{
    const char *rest = after(name, directory);

    return rest && (*rest == '/' || !*rest);
}

static bool is_adapter_irq(const char *name)
{
    const char *number = after(name, "/proc/irq/");

    return number && strtoul(number, NULL, 10) - FIRST_IRQ < IRQ_COUNT;
}

static bool is_drivers(const char *name)
{
    if (!name || name[0] != '/' || !channel_root())
        return false;
    return after(name, "/dev/hfi") || is_within(name, "/sys/class/infiniband") ||
           is_within(name, "/sys/module/hfi1") || is_within(name, "/sys/bus/pci/drivers/hfi1") ||
           is_within(name, PCI_ROOT) || is_adapter_irq(name);
}

static const char *in_tree(int node, const char *name, struct path *room)
{
    int length = snprintf(room->text, PATH_MAX, "%s/%d%s", channel_root(), node, name);

    return length < PATH_MAX ? room->text : name;
}

const char *path_shape(const char *name, struct path *room)
{
    return is_drivers(name) ? in_tree(0, name, room) : name;
}

const char *path_contents(const char *name, struct path *room)
{
    if (!is_drivers(name))
        return name;
    int node = device_bind_node();
    if (node < 0) {
        errno = -node;
        return NULL;
    }
    return in_tree(node, name, room);
}

void path_restore(char *name)
{
    const char *node = after(name, channel_root());
    const char *rest = node && *node ? strchr(node + 1, '/') : NULL;

    if (rest)
        memmove(name, rest, strlen(rest) + 1);
}

int path_unit(const char *name)
{
    const char *number = name && channel_root() ? after(name, "/dev/hfi1_") : NULL;

    return number && isdigit((unsigned char)number[0]) && !number[1] ? number[0] - '0' : -1;
}
