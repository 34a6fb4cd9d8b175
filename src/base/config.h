/* Every setting, as read from the site file and the environment when an endpoint opens. */
#pragma once

#include "base/log.h"

#include <uuid.h>

/* The value of a number that has no preset, when the user has not set it. */
#define CONFIG_UNSET UINT32_MAX

enum { DEVICE_SELF = 1, DEVICE_SHM = 2, DEVICE_NETWORK = 4 };
enum { CONFIG_HAL_AUTO, CONFIG_HAL_GEN1, CONFIG_HAL_UDP };
enum { PEER_LOST_CONTINUE, PEER_LOST_ABORT };
enum { KASSIST_GET, KASSIST_PUT, KASSIST_NONE };
enum { SDMA_NEVER, SDMA_IF_LARGE, SDMA_ALWAYS };
enum { MULTIRAIL_OFF, MULTIRAIL_ALL, MULTIRAIL_NEAREST };
enum { PATH_ADAPTIVE, PATH_STATIC_SOURCE, PATH_STATIC_DESTINATION, PATH_STATIC_BASE };
enum fault_point {
    POINT_RECEIVE,
    POINT_PIO_SEND,
    POINT_PIO_BUSY,
    POINT_DMA_SEND,
    POINT_DMA_BUSY,
    FAULT_POINTS
};
enum { CONFIG_TEXT_MAX = 256, CONFIG_PATH_MAX = 1024, CONFIG_HINTS = 3 };

struct config_range {
    uint32_t first, last;
};

struct config_key {
    bool is_set;
    uuid_t uuid;
};

/* The table in settings.c says what each member means. */
struct config {
    uint32_t devices;
    uint32_t hal;
    struct config_key job_key;
    bool identify;
    bool quiet_errors;
    bool warn_mpi; /* psm2-run's shim reads the variable itself */
    bool print_counters;
    uint32_t stuck_s;
    bool background_handlers;
    uint32_t connect_timeout_s;
    uint32_t close_timeout_s;
    uint32_t on_peer_lost;
    uint32_t unexpected_mib;

    bool cuda, gpudirect;
    uint32_t cuda_pinned_mib;
    uint32_t cuda_mappings;

    uint32_t shm_eager_limit;
    uint32_t kassist;

    uint32_t network_eager_limit;
    uint32_t rendezvous_window;
    uint32_t mtu;
    uint32_t flow_credits;
    bool coalesce_acks;
    uint32_t peer_timeout_s;
    bool checksum;
    uint32_t fault_one_in[FAULT_POINTS];
    uint32_t fault_seed;

    char udp_interface[CONFIG_TEXT_MAX];
    struct config_range udp_ports;
    uint32_t udp_buffer;
    bool udp_offload;
    bool is_well_known; /* no setting: peers make the epid from the address and port alone */

    uint32_t unit;
    uint32_t service_level;
    uint32_t partition_key;
    uint32_t path_policy;
    uint32_t multirail;
    char rail_map[CONFIG_TEXT_MAX];
    uint32_t sdma;
    uint32_t sdma_threshold;
    uint32_t pio_width;
    bool tids;
    bool tid_cache;
    bool suppress_headers;
    bool share_contexts;
    uint32_t ranks_per_context, endpoints_per_rank;
    uint32_t contexts_per_job;
    uint32_t local_ranks[CONFIG_HINTS], local_rank[CONFIG_HINTS]; /* the first that is set counts */

    char key_file[CONFIG_PATH_MAX];
};

/* A malformed value is an error where a guess could send traffic the wrong way.  Elsewhere it draws
 * a warning, once in a process, and is ignored.  A misspelt name draws a hint.  A site file that
 * cannot be read is an error.  Even after an error, @config is filled in. */
enum status config_read(struct config *config, struct failure *why);

struct setting;

/* Gives @setting the @value of a variable with another @name, by the rules of config_read(). */
enum status config_override(struct config *config, const struct setting *setting, const char *name,
                            const char *value, struct failure *why);

/* If @why begins with NAME=value, and the site file set that, puts the file and line in front. */
void config_name_origin(struct failure *why);

/* One switch, quietly, for what comes before any endpoint. */
bool config_is_on(const char *name);

/* Every setting at its preset, whatever the site file and the environment say. */
void config_preset(struct config *config);
