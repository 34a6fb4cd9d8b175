/* What this host has, and what an endpoint would use. */
#include "base/settings.h"
#include "base/site_file.h"
#include "crypto/keyring.h"
#include "gpu/gpu.h"
#include "hal_gen1/gen1.h"
#include "hal_udp/interface.h"
#include "hal_udp/udp.h"
#include "info.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const char *const rank_reasons[] = {
    [RANK_DOWN] = "it is down",
    [RANK_NOT_WANTED] = "PSM2_UDP_IFACE names another",
    [RANK_TRANSIENT] = "it is a link-local, temporary or deprecated IPv6 address",
    [RANK_CONTAINER_BRIDGE] = "it is a container bridge",
    [RANK_LOOPBACK] = "it is loopback, which reaches this host alone",
    [RANK_GUEST_NAT] = "it is the address that every virtual machine behind NAT has",
    [RANK_LINK_LOCAL] = "it is link-local, which seldom reaches other hosts",
    [RANK_EXCLUDED] = "btl_tcp_if_exclude names it",
    [RANK_ON_LOOPBACK] = "it is on loopback, where many hosts may have it",
    [RANK_BRIDGE] = "it is a bridge, which may not reach other hosts",
    [RANK_ORDINARY] = "it is up, and neither loopback nor a bridge",
    [RANK_HAS_NEIGHBOURS] = "this host has lately talked to others on its subnet",
    [RANK_DEFAULT_ROUTE] = "it has the default route",
    [RANK_ROUTED_HOST] = "it is this routed host's own address, on loopback",
    [RANK_HOST_NAME] = "/etc/hosts gives it for this host's name",
    [RANK_LAUNCHER] = "the launcher talks to other hosts from it",
    [RANK_HINTED] = "the MPI's setting for TCP interfaces names it",
    [RANK_WANTED] = "PSM2_UDP_IFACE names it",
};

static void write_transport(const char *name, bool used, const char *reason)
{
    write_item("name use reason", name, used ? "used" : "not used", reason);
}

/* Opens the device as an endpoint would, which is the only sure way to know. */
static void try_network(const struct config *config, bool adapter, const char *reason)
{
    static const uint8_t job_key[16];
    struct hal *rails[HAL_MAX_RAILS];
    unsigned count = 1;
    struct failure why;
    const char *name = adapter ? "gen1" : "udp";

    if (adapter ? gen1_open(config, job_key, rails, &count, &why)
                : udp_open(config, rails, &count, &why)) {
        write_item("name use reason", name, "fails", why.text);
        return;
    }
    for (unsigned rail = 0; rail < count; rail++) {
        write_transport(name, true,
                        text_of("between hosts, since %s: %s", reason, rails[rail]->description));
        rails[rail]->ops->close(rails[rail]);
    }
}

static void write_transports(const struct config *config)
{
    static const char left_out[] = "PSM2_DEVICES leaves it out";
    bool adapter = gen1_is_chosen(config), shm = config->devices & DEVICE_SHM;
    const char *reason = config->hal != CONFIG_HAL_AUTO ? "PSM2_HAL says so"
                         : adapter                      ? "an Omni-Path adapter is active"
                                                        : "no Omni-Path adapter is active";

    write_transport("self", true, "from an endpoint to itself");
    write_transport("shm", shm, shm ? "within this host" : left_out);
    if (config->devices & DEVICE_NETWORK) {
        try_network(config, adapter, reason);
        write_transport(adapter ? "udp" : "gen1", false, reason);
    } else {
        write_transport("udp", false, left_out);
        write_transport("gen1", false, left_out);
    }
}

static void try_cuda(void)
{
    struct failure why;
    bool is_usable = gpu_load_driver(&why) == GPU_USABLE;

    write_transport("CUDA", is_usable, is_usable ? "buffers may be in GPU memory" : why.text);
}

static void try_key_file(const char *path)
{
    static const uint8_t job_key[JOB_KEY_BYTES];
    struct keyring *keyring = NULL;
    struct failure why;

    if (keyring_read(path, job_key, &keyring, &why))
        write_item("name use reason", "encryption", "fails", why.text);
    else
        write_transport("encryption", true,
                        text_of("between hosts only: AES-128-GCM by %s", crypto_version()));
    keyring_destroy(keyring);
}

void survey_transports(const struct config *config)
{
    write_section("transports");
    if (config)
        write_transports(config);
    if (config && *config->key_file)
        try_key_file(config->key_file);
    if (config && config->cuda)
        try_cuda();
}

/* It is in a folder beside the library. */
void survey_provider(void)
{
    char path[PATH_MAX];
    Dl_info library;

    write_section("libfabric_providers");
    if (!dladdr(dlsym(RTLD_NEXT, "psm2_init"), &library) || !realpath(library.dli_fname, path))
        return;
    char *name = strrchr(path, '/');

    snprintf(name, sizeof(path) - (size_t)(name - path), "/libfabric/libanypsm-fi.so");
    if (access(path, R_OK) == 0)
        write_item("name path", "anypsm", path);
}

void survey_adapters(void)
{
    struct gen1_unit_info info;

    write_section("adapters");
    for (unsigned unit = 0, count = gen1_count_units(); unit < count; unit++) {
        if (gen1_query_unit(unit, &info))
            write_item("name state contexts", text_of("hfi1_%u", unit),
                       !info.supported ? "unsupported"
                       : info.active   ? "active"
                                       : "down",
                       text_of("%u of %u contexts free", info.free_contexts, info.contexts));
    }
}

static void write_interface(const struct interface *interface, bool is_first)
{
    bool is_spare = !interface->is_chosen && interface->rank > RANK_LOOPBACK;
    char address[INET6_ADDRSTRLEN];

    write_item("name address use reason", interface->name,
               address_text(&interface->address, address),
               !interface->is_chosen                        ? "not chosen"
               : is_first || interface->rank == RANK_WANTED ? "chosen for UDP"
                                                            : "offered to peers too",
               is_spare ? text_of("%s, but others suffice", rank_reasons[interface->rank])
                        : rank_reasons[interface->rank]);
}

void survey_interfaces(const struct config *config)
{
    struct interfaces interfaces;

    write_section("interfaces");
    interfaces_choose(config->udp_interface, &interfaces, &(struct failure){ 0 });
    for (unsigned i = 0; i < interfaces.count; i++) {
        if (interface_is_worth_showing(&interfaces, &interfaces.all[i]))
            write_interface(&interfaces.all[i], i == 0);
    }
    free(interfaces.all);
}

static void write_setting(const struct setting *setting, const struct site_file *file)
{
    const struct site_line *line = site_file_find(file, setting->name);
    const char *variable = environment_value(setting->name);
    bool has_preset = setting->preset && *setting->preset;

    if (variable)
        write_item("name value origin meaning", setting->name, setting_shown(setting, variable),
                   "environment", setting->help);
    else if (line && line->value && *line->value)
        write_item("name value origin place meaning", setting->name,
                   setting_shown(setting, line->value), "file",
                   text_of("%s:%u", file->path, line->number), setting->help);
    else
        write_item("name value origin meaning", setting->name,
                   has_preset ? setting->preset : "unset", "default", setting->help);
}

void survey_settings(void)
{
    struct site_file file;
    bool is_read = site_file_read(&file);
    const char *reason = !is_read ? (file.refusal ? file.refusal : strerror(errno))
                         : environment_value(SITE_FILE_VARIABLE) ? "PSM2_CONFIG names it"
                         : file.is_absent                        ? "it does not exist"
                                                                 : "it is the default";

    write_section("site_file");
    write_item("name use reason", file.path,
               !is_read         ? "fails"
               : file.is_absent ? "not used"
                                : "used",
               reason);
    write_section("settings");
    for (const struct setting *setting = settings; setting->name; setting++)
        write_setting(setting, &file);
    site_file_free(&file);
}
