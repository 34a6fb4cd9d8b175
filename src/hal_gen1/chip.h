/* The adapter's formats, where the kernel's headers lack them. */
#pragma once

#include "hal/hal.h"

#include <rdma/hfi/hfi1_user.h>

#define BIT64(n) (UINT64_C(1) << (n))

enum {
    CHIP_REVISION = 7,
    BLOCK = 64, /* the unit of PIO, of eager offsets and of SDMA fragments */
    LID_MULTICAST = 0xc000,
    LANE_MANAGEMENT = 15, /* as a service channel and as a virtual lane */
    SERVICE_LEVELS = 32,
    LRH_NEXT_IS_BTH = 2,
    LRH_EMPTY_DWORDS = 15, /* the length of a packet without payload: header and ICRC */
};

/* The PBC, which precedes a packet and holds its length in dwords at the bottom. */
enum { PBC_VL_SHIFT = 12, PBC_RETURN_CREDITS = 1 << 25, PBC_SC_BIT_4 = 1 << 30 };

/* The credit word. */
enum { CREDIT_COUNT = 0x7ff, CREDIT_HALTED = 1 << 11 };

/* Positions in hal_header.device, which is the BTH after its opcode. */
enum { BTH_NOTICES = 3, BTH_FLOW_AND_SUBCONTEXT = 5, BTH_FECN = 0x80, BTH_FLOW_SHIFT = 3 };

/* The first KDETH word. */
enum {
    KDETH_LARGE_OFFSET = 1 << 15, /* the offset counts blocks, not dwords */
    KDETH_PAIR_SHIFT = 16,
    KDETH_CONTROL_SHIFT = 26,
    KDETH_SUPPRESS = 1 << 29,
    KDETH_VERSION = 1 << 30,
    KDETH_LARGE_TID = 128 * KIB,
    KDETH_UNSAFE_TO_SUPPRESS = 32, /* up to this payload, ECC errors show only in the header */
};

/* A tidinfo word: pages at the bottom, then which of a pair of entries, then the pair. */
enum {
    TID_CONTROL_SHIFT = 20,
    TID_PAIR_SHIFT = 22,
    TID_FIRST = 1,
    TID_SECOND = 2,
    TID_BOTH = 3,
    TID_ENTRIES_MAX = 2048,
};

static inline uint32_t tid_control(uint32_t tid)
{
    return tid >> TID_CONTROL_SHIFT & TID_BOTH;
}

static inline uint32_t tid_pair(uint32_t tid)
{
    return tid >> TID_PAIR_SHIFT;
}

/* A TID flow's register: the next PSN, and these bits. */
enum { TID_FLOWS = 32 };
#define FLOW_VALID BIT64(32)
#define FLOW_SUPPRESS BIT64(33)
#define FLOW_KEEP_AFTER_SEQUENCE_ERROR BIT64(34)
#define FLOW_REPORT_GENERATION_ERROR BIT64(35)
#define FLOW_CLEAR_STATUS (BIT64(37) | BIT64(38))

/* In the header queue's head register: how many packets draw an interrupt.  At 0, only a timer that
 * the administrator can switch off would wake a sleeper. */
#define HEAD_INTERRUPT_AT_ONCE BIT64(32)

/* The RHF, which ends each entry of the header queue. */
enum { RHF_TYPE_SHIFT = 12, RHF_EAGER = 1, RHF_SEQUENCES = 13 };
#define RHF_TYPE (UINT64_C(7) << RHF_TYPE_SHIFT)
#define RHF_HAS_BUFFER BIT64(15)
#define RHF_KDETH_LENGTH_ERROR BIT64(53)
#define RHF_SEQUENCE_ERROR BIT64(57)
#define RHF_GENERATION_ERROR BIT64(58)
#define RHF_TID_ERROR BIT64(59)
#define RHF_DAMAGED (BIT64(54) | BIT64(55) | BIT64(60) | BIT64(61) | BIT64(63))
#define RHF_ERRORS (~(BIT64(53) - 1) & ~BIT64(62))

static inline uint32_t rhf_dwords(uint64_t rhf)
{
    return rhf & 0xfff;
}

static inline uint32_t rhf_type(uint64_t rhf)
{
    return (rhf & RHF_TYPE) >> RHF_TYPE_SHIFT;
}

static inline uint32_t rhf_eager_index(uint64_t rhf)
{
    return rhf >> 16 & 0x7ff;
}

static inline uint32_t rhf_sequence(uint64_t rhf)
{
    return (uint32_t)rhf >> 28;
}

static inline uint32_t rhf_eager_offset(uint64_t rhf)
{
    return (rhf >> 32 & 0xfff) * BLOCK;
}

static inline uint32_t rhf_header_offset(uint64_t rhf)
{
    return (rhf >> 44 & 0x1ff) * 4;
}
