#include "base/settings.h"

#define AT(member) offsetof(struct config, member)
#define SWITCH(member) .kind = SETTING_SWITCH, .at = AT(member)
#define NUMBER(member, low, high) \
    .kind = SETTING_NUMBER, .at = AT(member), .min = (low), .max = (high)
#define CHOICE(member, words) .kind = SETTING_CHOICE, .at = AT(member), .choices = (words)

enum { DAY_S = 24 * 60 * 60 };

/* clang-format off */
const struct setting settings[] = {
    { "PSM2_DEVICES", SETTING_DEVICES, AT(devices), .preset = "self,shm,hfi", .strict = true,
      .help = "The transports to use; hfi means the network." },
    { "PSM2_HAL", CHOICE(hal, "auto|gen1|udp"), .preset = "auto", .strict = true,
      .help = "The network device: Omni-Path, UDP, or the first of the two that is present." },
    { "PSM2_IDENTIFY", SWITCH(identify), .preset = "0",
      .help = "Print the library, transports and interface in use." },
    { "PSM2_NO_VERBOSE_ERRORS", SWITCH(quiet_errors), .preset = "0",
      .help = "Keep the reasons for a failed open or connect off stderr." },
    { "PSM2_RCVTHREAD", SWITCH(background_handlers), .preset = "1",
      .help = "Let the background thread run active message handlers." },
    { "PSM2_CONNECT_TIMEOUT", NUMBER(connect_timeout_s, 0, DAY_S),
      .help = "Seconds that replace the caller's timeout for connecting; 0 is none." },
    { "PSM2_CLOSE_TIMEOUT", NUMBER(close_timeout_s, 0, DAY_S),
      .help = "Seconds that replace the caller's timeout for closing; 0 is none." },
    { "PSM2_UNEXPECTED_MB", NUMBER(unexpected_mib, 0, MIB), .preset = "64",
      .help = "MiB of unexpected data past which senders are told to keep theirs." },

    { "PSM2_MQ_RNDV_SHM_THRESH", NUMBER(shm_eager_limit, 0, UINT32_MAX), .preset = "65536",
      .help = "The largest message sent within a host before it is matched." },
    { "PSM2_KASSIST_MODE", CHOICE(kassist, "cma-get|cma-put|none"), .preset = "cma-get",
      .help = "With none, a receiver never reads a stalled sender's memory." },

    { "PSM2_MQ_RNDV_HFI_THRESH", NUMBER(network_eager_limit, 0, UINT32_MAX), .preset = "65536",
      .help = "The largest message sent between hosts before it is matched." },
    { "PSM2_MQ_RNDV_HFI_WINDOW", NUMBER(rendezvous_window, 4 * KIB, 4 * MIB),
      .help = "Bytes that a receiver grants at a time; unset, the device decides." },
    { "PSM2_MTU", NUMBER(mtu, 256, 64 * KIB),
      .help = "A cap on the payload bytes in a packet." },
    { "PSM2_FLOW_CREDITS", NUMBER(flow_credits, 1, 2048),
      .help = "Packets that a peer may have in flight to us; unset, the device decides." },
    { "PSM2_COALESCE_ACKS", SWITCH(coalesce_acks), .preset = "1",
      .help = "Acknowledge once for each pass over the receive queue." },
    { "PSM2_PEER_TIMEOUT", NUMBER(peer_timeout_s, 0, 365 * DAY_S), .preset = "600",
      .help = "Seconds of silence after which a network peer is given up; 0 is never." },

    { "PSM2_UDP_IFACE", SETTING_TEXT, AT(udp_interface), .preset = "", .strict = true,
      .help = "The interface, address or subnet (10.1.0.0/16) to use for UDP." },
    { "PSM2_UDP_PORT_RANGE", SETTING_RANGE, AT(udp_ports), .preset = "0", .max = UINT16_MAX,
      .strict = true, .help = "The UDP ports to choose from, as FIRST-LAST; 0 is any." },
    { "PSM2_UDP_BUFFER", NUMBER(udp_buffer, 16 * KIB, 1024 * MIB), .preset = "4194304",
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
    { "PSM2_MQ_EAGER_SDMA_SZ", NUMBER(sdma_threshold, 0, UINT32_MAX), .preset = "16384",
      .help = "The smallest eager message that the adapter fetches." },
    { "PSM2_PIO_WIDTH", NUMBER(pio_width, 8, 64), .preset = "64",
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
    "PSM2_MULTI_EP", "PSM2_MEMORY", "PSM2_TRACEMASK", "PSM2_MQ_SENDREQS_MAX",
    "PSM2_MQ_RECVREQS_MAX", "PSM2_MQ_TINY_HFI_THRESH", "PSM2_RCVTHREAD_FREQ",
    "PSM2_DISCONNECT_TIMEOUT", "PSM2_CONNECT_CREDITS", "PSM2_DISCONNECT_CREDITS", "PSM2_HAL_PREF",
    "PSM2_ERRCHK_TIMEOUT", "PSM2_FI", "PSM2_CUDA", "HFI_PORT",
    NULL,
};
/* clang-format on */
