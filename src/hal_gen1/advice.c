#include "hal_gen1/advice.h"

#include "hal_gen1/gen1.h"

#include <stdio.h>
#include <string.h>

void gen1_advise_udp(const struct gen1_unit *unit, struct failure *why)
{
    size_t used = strlen(why->text);
    char name[IF_NAMESIZE];

    if (gen1_find_ip_interface(unit, name))
        snprintf(why->text + used, sizeof(why->text) - used,
                 "; to run on UDP over its IP interface, set PSM2_HAL=udp PSM2_UDP_IFACE=%s for "
                 "every rank",
                 name);
    else
        snprintf(why->text + used, sizeof(why->text) - used,
                 "; to run on UDP over its IP interface, load ib_ipoib, give the interface an "
                 "address, name it in PSM2_UDP_IFACE and set PSM2_HAL=udp");
}

enum status gen1_refuse_chip(const struct gen1_unit *unit, unsigned revision, struct failure *why)
{
    return fail(why, STATUS_NO_DEVICE,
                "hfi1_%u has chip revision %u, and only Omni-Path 100 (revision %d) is supported, "
                "not the CN5000 or its successors",
                unit->number, revision, CHIP_REVISION);
}

bool gen1_explain_later_chip(struct failure *why)
{
    struct gen1_unit unit;

    for (unsigned number = 0; number < GEN1_MAX_UNITS; number++) {
        if (gen1_read_unit(number, &unit) && unit.revision != CHIP_REVISION) {
            gen1_refuse_chip(&unit, unit.revision, why);
            gen1_advise_udp(&unit, why);
            return true;
        }
    }
    return false;
}

bool gen1_explain_missing_node(struct failure *why)
{
    struct gen1_unit unit = { .number = 0 };

    if (gen1_device_nodes() || !gen1_find_any_directory(&unit))
        return false;
    fail(why, STATUS_NO_DEVICE,
         "%s is an Omni-Path adapter, but there is no /dev/hfi1_*: give the container its device",
         unit.directory);
    gen1_advise_udp(&unit, why);
    return true;
}

enum status gen1_refuse_number(unsigned number, struct failure *why)
{
    char list[GEN1_MAX_UNITS * sizeof(", hfi1_99")] = "";
    uint32_t nodes = gen1_device_nodes();

    for (unsigned other = 0, used = 0; other < GEN1_MAX_UNITS; other++) {
        if (nodes >> other & 1)
            used +=
                snprintf(list + used, sizeof(list) - used, "%shfi1_%u", used ? ", " : "", other);
    }
    return fail(why, STATUS_NO_SUCH_UNIT,
                "there is no /dev/hfi1_%u, %s%s (see HFI_UNIT and PSM2_MULTIRAIL_MAP)", number,
                nodes ? "only " : "nor any other Omni-Path adapter", list);
}
