#include "base/settings.h"

#include <string.h>

#define AT(member) offsetof(struct config, member)
#define SWITCH(member) .kind = SETTING_SWITCH, .at = AT(member)
#define NUMBER(member, low, high) \
    .kind = SETTING_NUMBER, .at = AT(member), .min = (low), .max = (high)
#define BYTES(member, low, high) NUMBER(member, low, high), .unit = UNIT_BYTE
#define MEBIBYTES(member, high) NUMBER(member, 0, high), .unit = UNIT_MIB
#define SECONDS(member, high) NUMBER(member, 0, high), .unit = UNIT_SECOND
#define CHOICE(member, words) .kind = SETTING_CHOICE, .at = AT(member), .choices = (words)
#define FAULT(point) NUMBER(fault_one_in[point], 0, UINT32_MAX), .preset = "0"

enum { DAY_S = 24 * 60 * 60 };

/* clang-format off */
const struct setting settings[] = {
    { "PSM2_DEVICES", SETTING_DEVICES, AT(devices), .preset = "self,shm,hfi", .strict = true,
      .help = "The transports to use; hfi means the network." },
    { "PSM2_HAL", CHOICE(hal, "auto|gen1|udp"), .preset = "auto", .strict = true,
      .help = "The network device: Omni-Path, UDP, or the first of the two that is present." },
    { "PSM2_JOB_KEY", SETTING_KEY, AT(job_key), .preset = "", .strict = true,
      .help = "A UUID that replaces the caller's job key, so that separate jobs can connect." },
    { "PSM2_KEY_FILE", SETTING_PATH, AT(key_file), .preset = "", .strict = true,
      .help = "A file with a secret of 64 hexadecimal digits, to encrypt all traffic between hosts." },
    { "PSM2_IDENTIFY", SWITCH(identify), .preset = "0",
      .help = "Print the library, transports and interface in use." },
    { "PSM2_NO_VERBOSE_ERRORS", SWITCH(quiet_errors), .preset = "0",
      .help = "Keep the reasons for a failed open or connect off stderr." },
    { "PSM2_WARN_MPI", SWITCH(warn_mpi), .preset = "1",
      .help = "Under psm2-run, warn of an MPI that does not use this library, or gives wrong results." },
    { "PSM2_COUNTERS", SWITCH(print_counters), .preset = "0",
      .help = "Print each endpoint's counters when it closes." },
    { "PSM2_STUCK_SECONDS", SECONDS(stuck_s, DAY_S), .preset = "0",
      .help = "Report a wait that has lasted so long; 0 is never." },
    { "PSM2_RCVTHREAD", SWITCH(background_handlers), .preset = "1",
      .help = "Let the background thread run active message handlers." },
    { "PSM2_CONNECT_TIMEOUT", SECONDS(connect_timeout_s, DAY_S),
      .help = "Seconds that replace the caller's timeout for connecting; 0 is none." },
    { "PSM2_CLOSE_TIMEOUT", SECONDS(close_timeout_s, DAY_S),
      .help = "Seconds that replace the caller's timeout for closing; 0 is none." },
    { "PSM2_ON_PEER_LOST", CHOICE(on_peer_lost, "continue|abort"), .preset = "continue",
      .help = "With abort, the process ends if a peer is lost with data undelivered." },
    { "PSM2_UNEXPECTED_MB", MEBIBYTES(unexpected_mib, MIB), .preset = "64",
      .help = "MiB of messages that nobody has asked for, past which their senders wait." },

    { "PSM2_CUDA", SWITCH(cuda), .preset = "0",
      .help = "Load NVIDIA's driver, and accept buffers in GPU memory." },
    { "PSM2_GPUDIRECT", SWITCH(gpudirect), .preset = "0",
      .help = "Accepted, to no effect: GPU data always reaches the network by host memory." },
    { "PSM2_CUDA_PINNED_MB", MEBIBYTES(cuda_pinned_mib, MIB), .preset = "256",
      .help = "MiB of host memory that an endpoint may pin for GPU data; more is not pinned." },
    { "PSM2_CUDA_MEMCACHE_SIZE", NUMBER(cuda_mappings, 0, 64 * KIB), .preset = "64",
      .help = "GPU allocations of other processes to keep mapped; 0 unmaps after each message." },

    { "PSM2_MQ_RNDV_SHM_THRESH", BYTES(shm_eager_limit, 0, UINT32_MAX), .preset = "65536",
      .help = "The largest message sent within a host before it is matched." },
    { "PSM2_KASSIST_MODE", CHOICE(kassist, "cma-get|cma-put|none"), .preset = "cma-get",
      .help = "With none, a receiver never reads a stalled sender's memory." },

    { "PSM2_MQ_RNDV_HFI_THRESH", BYTES(network_eager_limit, 0, UINT32_MAX), .preset = "65536",
      .help = "The largest message sent between hosts before it is matched." },
    { "PSM2_MQ_RNDV_HFI_WINDOW", BYTES(rendezvous_window, 4 * KIB, 4 * MIB),
      .help = "Bytes that a receiver grants at a time; unset, the device decides." },
    { "PSM2_MTU", BYTES(mtu, 256, 64 * KIB),
      .help = "A cap on the bytes that a packet has beyond 56, the size of a whole header." },
    { "PSM2_FLOW_CREDITS", NUMBER(flow_credits, 1, 2048),
      .help = "Packets that each flow to us may have in flight; unset, the device decides." },
    { "PSM2_COALESCE_ACKS", SWITCH(coalesce_acks), .preset = "1",
      .help = "Acknowledge once for each pass over the receive queue." },
    { "PSM2_PEER_TIMEOUT", SECONDS(peer_timeout_s, 365 * DAY_S), .preset = "600",
      .help = "Seconds of silence after which a network peer is given up; 0 is never." },
    { "PSM2_CHECKSUM", SWITCH(checksum), .preset = "0", .strict = true,
      .help = "End each packet with a CRC-32, at a cost in speed; set it on every rank." },

    { "PSM2_FAULT_RECVLOST", FAULT(POINT_RECEIVE),
      .help = "For tests: lose one in this many packets as they are received." },
    { "PSM2_FAULT_PIOSEND", FAULT(POINT_PIO_SEND),
      .help = "For tests: lose one in this many packets that are sent singly." },
    { "PSM2_FAULT_PIOBUSY", FAULT(POINT_PIO_BUSY),
      .help = "For tests: find no room for one in this many of them." },
    { "PSM2_FAULT_DMASEND", FAULT(POINT_DMA_SEND),
      .help = "For tests: lose one in this many packets that are sent in bulk." },
    { "PSM2_FAULT_DMABUSY", FAULT(POINT_DMA_BUSY),
      .help = "For tests: find no room for one in this many bulk sends." },
    { "PSM2_FAULT_SEED", NUMBER(fault_seed, 0, UINT32_MAX), .preset = "1",
      .help = "Picks which packets and sends those are." },

    { "PSM2_UDP_IFACE", SETTING_TEXT, AT(udp_interface), .preset = "", .strict = true,
      .help = "The interfaces, addresses or subnets (10.1.0.0/16) to keep UDP to; up to 4, with commas." },
    { "PSM2_UDP_PORT_RANGE", SETTING_RANGE, AT(udp_ports), .preset = "0", .max = UINT16_MAX,
      .strict = true, .help = "The UDP ports to choose from, as FIRST-LAST; 0 is any." },
    { "PSM2_UDP_BUFFER", BYTES(udp_buffer, 16 * KIB, 1024 * MIB), .preset = "4194304",
      .help = "Bytes of socket buffer to ask for; net.core.rmem_max caps it." },
    { "PSM2_UDP_OFFLOAD", SWITCH(udp_offload), .preset = "1",
      .help = "Use GSO and GRO." },

    { "HFI_UNIT", NUMBER(unit, 0, 255),
      .help = "The Omni-Path adapter to use; overrides the open option." },
    { "HFI_SL", NUMBER(service_level, 0, 31),
      .help = "The Omni-Path service level; overrides the open option." },
    { "PSM2_PKEY", NUMBER(partition_key, 1, UINT16_MAX),
      .help = "The Omni-Path partition key; overrides the open option." },
    { "PSM2_PATH_SELECTION", CHOICE(path_policy, "adaptive|static_src|static_dest|static_base"),
      .preset = "adaptive", .help = "Which of an Omni-Path port's several LIDs data takes." },
    { "PSM2_MULTIRAIL", NUMBER(multirail, 0, 2), .preset = "0",
      .help = "1 stripes large messages over all adapters, and 2 over the nearest ones." },
    { "PSM2_MULTIRAIL_MAP", SETTING_TEXT, AT(rail_map), .preset = "", .strict = true,
      .help = "With PSM2_MULTIRAIL, the adapters to use, in order, as in 0:1,1:1." },
    { "PSM2_SDMA", NUMBER(sdma, 0, 2), .preset = "1",
      .help = "The adapter fetches no payload (0), large ones (1) or all (2)." },
    { "PSM2_MQ_EAGER_SDMA_SZ", BYTES(sdma_threshold, 0, UINT32_MAX), .preset = "16384",
      .help = "The smallest eager message that the adapter fetches." },
    { "PSM2_PIO_WIDTH", BYTES(pio_width, 8, 64), .preset = "64",
      .help = "A cap on the bytes in one store to the adapter; 32 avoids AVX-512." },
    { "PSM2_TID", SWITCH(tids), .preset = "1",
      .help = "Let the adapter place large messages straight in their buffers." },
    { "PSM2_TID_CACHE", SWITCH(tid_cache), .preset = "0",
      .help = "Keep receive buffers pinned; loses data if one is given to MADV_DONTNEED." },
    { "PSM2_HDRSUPP", SWITCH(suppress_headers), .preset = "1",
      .help = "Let the adapter drop the headers of the packets that it places." },
    { "PSM2_SHAREDCONTEXTS", SWITCH(share_contexts), .preset = "1",
      .help = "Share the adapter's contexts when local ranks outnumber them." },
    { "PSM2_RANKS_PER_CONTEXT", NUMBER(ranks_per_context, 1, 8),
      .help = "Processes to put on each context; unset, as few as will do." },
    { "PSM2_ENDPOINTS_PER_RANK", NUMBER(endpoints_per_rank, 1, 64), .preset = "1",
      .help = "Endpoints that each local rank will open, for the sharing of contexts." },
    { "PSM2_MAX_CONTEXTS_PER_JOB", NUMBER(contexts_per_job, 0, UINT16_MAX), .preset = "0",
      .help = "Contexts that the job's local ranks may take; 0 is all." },
    { "MPI_LOCALNRANKS", NUMBER(local_ranks[0], 0, MIB),
      .help = "How many ranks of the job are on this host; clients set it." },
    { "OMPI_COMM_WORLD_LOCAL_SIZE", NUMBER(local_ranks[1], 0, MIB),
      .help = "The same, from Open MPI's launcher." },
    { "PSC_MPI_PPN", NUMBER(local_ranks[2], 0, MIB),
      .help = "The same, from older launchers." },
    { "MPI_LOCALRANKID", NUMBER(local_rank[0], 0, MIB),
      .help = "Which of the ranks on this host this is; clients set it." },
    { "OMPI_COMM_WORLD_LOCAL_RANK", NUMBER(local_rank[1], 0, MIB),
      .help = "The same, from Open MPI's launcher." },
    { "PSC_MPI_NODE_RANK", NUMBER(local_rank[2], 0, MIB),
      .help = "The same, from older launchers." },
    { 0 },
};

const char *const settings_ignored[] = {
    "PSM2_MULTI_EP", "PSM2_MEMORY", "PSM2_MQ_SENDREQS_MAX", "PSM2_MQ_RECVREQS_MAX",
    "PSM2_NUM_SEND_BUFFERS", "PSM2_NUM_SEND_DESCRIPTORS", "PSM2_BOUNCE_SZ",
    "PSM2_SEND_IMMEDIATE_SIZE", "PSM2_AM_MAX_OOO_MSGS", "PSM2_TID_SENDSESSIONS_MAX",
    "PSM2_RCVTHREAD_FREQ", "PSM2_YIELD_SPIN_COUNT", "PSM2_ERRCHK_TIMEOUT",
    "PSM2_DISCONNECT_TIMEOUT", "PSM2_CONNECT_CREDITS", "PSM2_DISCONNECT_CREDITS",
    "PSM2_CLOSE_GRACE_PERIOD", "PSM2_CLOSE_GRACE_INTERVAL", "PSM2_CONNECT_WARN_INTERVAL",
    "PSM2_DISCONNECT_WARN_INTERVAL", "PSM2_STRAY_WARNINTERVAL", "PSM2_ADDR_FMT",
    "PSM2_MQ_TINY_HFI_THRESH", "PSM2_MAX_PENDING_SDMA_REQS", "PSM2_HEAD_UPDATE",
    "PSM2_EXPECTED_HEADERS", "PSM2_TID_ERROR", "PSM2_RTS_CTS_INTERLEAVE", "PSM2_SHM_POLITE_ATTACH",
    "PSM2_PATH_REC", "PSM2_IB_SERVICE_ID", "PSM2_PATH_NO_LMC_RANGE", "PSM2_DISABLE_CCA",
    "PSM2_CCA_PRESCAN", "PSM2_CCTI_INCREMENT", "PSM2_CCTI_TIMER", "PSM2_CCTI_TABLE_SIZE",
    "PSM2_HAL_PREF", "PSM2_HFI_LOOPBACK", "PSM2_SHAREDCONTEXTS_MAX", "PSM2_SELINUX", "HFI_PORT",
    "HFI_SELECTION_ALG", "HFI_SYSFS_PATH", "HFI_HFIFS_PATH", "HFI_NO_CPUAFFINITY",
    "HFI_FORCE_CPUAFFINITY", "HFI_BACKTRACE", "HFI_NO_BACKTRACE", "HFI_DISABLE_MMAP_MALLOC",
    "PSM2_TRACEMASK", "PSM2_VERBOSE_ENV", "PSM2_MQ_PRINT_STATS", "PSM2_DIAGS", "PSM2_FI",
    "PSM2_FI_TRACEFILE", "PSM2_NO_WARN", "HFI_DEBUG_FILENAME", "HFI_DEBUG_TIMEBASE", "PSM2_AVX512",
    "PSM2_GPUDIRECT_RDMA_SEND", "PSM2_GPUDIRECT_RDMA_RECV", "PSM2_GPUDIRECT_SEND_THRESH",
    "PSM2_GPUDIRECT_RECV_THRESH", "PSM2_GDRCOPY", "PSM2_GDRCOPY_THRESH_SEND",
    "PSM2_GDRCOPY_THRESH_RECV", "PSM2_CUDA_MEMCACHE_ENABLED", "PSM2_CUDA_THRESH_RNDV",
    "PSM2_CUDA_PREFETCH_LIMIT",
    NULL,
};
/* clang-format on */

const struct setting *setting_named(const char *name)
{
    for (const struct setting *setting = settings; setting->name; setting++) {
        if (!strcmp(setting->name, name))
            return setting;
    }
    return NULL;
}

bool setting_is_a_secret(const char *path)
{
    return strspn(path + strspn(path, " \t\n"), "0123456789abcdefABCDEF") >= 64;
}

const char *setting_shown(const struct setting *setting, const char *value)
{
    bool is_secret = setting->kind == SETTING_KEY ||
                     (setting->kind == SETTING_PATH && setting_is_a_secret(value));

    return is_secret ? "(hidden)" : value;
}

bool setting_is_ignored(const char *name)
{
    for (const char *const *ignored = settings_ignored; *ignored; ignored++) {
        if (!strcasecmp(*ignored, name))
            return true;
    }
    return false;
}
