#include "fabric/reduce.h"

enum { OP_DIFF = FI_MSWAP + 1 }; /* FI_DIFF, of libfabric 2 */

#define BIT(op) (1U << (op))
#define COMPARING_OPS                                                                            \
    (BIT(FI_CSWAP) | BIT(FI_CSWAP_NE) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) | BIT(FI_CSWAP_GE) | \
     BIT(FI_CSWAP_GT) | BIT(FI_MSWAP))
#define COMPLEX_OPS                                                                          \
    (BIT(FI_SUM) | BIT(OP_DIFF) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) | \
     BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define REAL_OPS ((COMPLEX_OPS | BIT(FI_MIN) | BIT(FI_MAX) | COMPARING_OPS) & ~BIT(FI_MSWAP))
#define INTEGER_OPS (REAL_OPS | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

/* The cases of a switch that sets `old` from the operand `given` and the value `test`, or else goes
 * on to the next element.  Integers wrap. */
/* clang-format off */
#define SET(op, value) case op: old = (value); break;
#define SWAP_IF(op, condition) case op: if (!(condition)) continue; old = given; break;
#define COMMON_CASES                                                          \
    SET(FI_LOR, old != 0 || given != 0) SET(FI_LAND, old != 0 && given != 0)  \
    SET(FI_LXOR, (old != 0) != (given != 0)) SET(FI_ATOMIC_WRITE, given)      \
    SWAP_IF(FI_CSWAP, test == old) SWAP_IF(FI_CSWAP_NE, test != old)
#define ORDERED_CASES                                                         \
    SWAP_IF(FI_MIN, given < old) SWAP_IF(FI_MAX, given > old)                 \
    SWAP_IF(FI_CSWAP_LE, test <= old) SWAP_IF(FI_CSWAP_LT, test < old)        \
    SWAP_IF(FI_CSWAP_GE, test >= old) SWAP_IF(FI_CSWAP_GT, test > old)
#define COMPLEX_CASES                                                         \
    COMMON_CASES SET(FI_SUM, old + given) SET(OP_DIFF, old - given) SET(FI_PROD, old * given)
#define REAL_CASES COMPLEX_CASES ORDERED_CASES
#define INTEGER_CASES                                                         \
    COMMON_CASES ORDERED_CASES                                                \
    case FI_SUM: (void)__builtin_add_overflow(old, given, &old); break;       \
    case OP_DIFF: (void)__builtin_sub_overflow(old, given, &old); break;      \
    SET(FI_PROD, (__uint128_t)old * (__uint128_t)given)                       \
    SET(FI_BOR, old | given) SET(FI_BAND, old & given) SET(FI_BXOR, old ^ given) \
    SET(FI_MSWAP, (given & test) | (old & ~test))

#define DATATYPES(X)                                                          \
    X(FI_INT8, int8_t, INTEGER) X(FI_UINT8, uint8_t, INTEGER)                 \
    X(FI_INT16, int16_t, INTEGER) X(FI_UINT16, uint16_t, INTEGER)             \
    X(FI_INT32, int32_t, INTEGER) X(FI_UINT32, uint32_t, INTEGER)             \
    X(FI_INT64, int64_t, INTEGER) X(FI_UINT64, uint64_t, INTEGER)             \
    X(FI_INT128, __int128_t, INTEGER) X(FI_UINT128, __uint128_t, INTEGER)     \
    X(FI_FLOAT, float, REAL) X(FI_DOUBLE, double, REAL) X(FI_LONG_DOUBLE, long double, REAL) \
    X(FI_FLOAT_COMPLEX, float _Complex, COMPLEX) X(FI_DOUBLE_COMPLEX, double _Complex, COMPLEX) \
    X(FI_LONG_DOUBLE_COMPLEX, long double _Complex, COMPLEX)

#define X(datatype, type, family)                                             \
    static void apply_##datatype(unsigned op, uint8_t *target, const uint8_t *operand, \
                                 const uint8_t *compare, size_t bytes)        \
    {                                                                         \
        for (size_t at = 0; at < bytes; at += sizeof(type)) {                 \
            type old, given, test;                                            \
                                                                              \
            memcpy(&old, target + at, sizeof(type));                          \
            memcpy(&given, operand + at, sizeof(type));                       \
            memcpy(&test, compare + at, sizeof(type));                        \
            switch (op) { family##_CASES default: continue; }                 \
            memcpy(target + at, &old, sizeof(type));                          \
        }                                                                     \
    }
DATATYPES(X)
#undef X
/* clang-format on */

static const struct {
    void (*apply)(unsigned op, uint8_t *target, const uint8_t *operand, const uint8_t *compare,
                  size_t bytes);
    uint32_t size, ops;
} datatypes[] = {
#define X(datatype, type, family) [datatype] = { apply_##datatype, sizeof(type), family##_OPS },
    DATATYPES(X)
#undef X
};

size_t reduce_element_size(enum rma_opcode opcode, unsigned datatype, unsigned op)
{
    if (datatype >= ARRAY_SIZE(datatypes) || op > OP_DIFF || !(datatypes[datatype].ops & BIT(op)))
        return 0;
    bool compares = COMPARING_OPS & BIT(op);

    if (compares != (opcode == RMA_COMPARE) || (op == FI_ATOMIC_READ && opcode != RMA_FETCH))
        return 0;
    return datatypes[datatype].size;
}

void reduce_apply(unsigned datatype, unsigned op, uint8_t *target, const uint8_t *operand,
                  const uint8_t *compare, size_t bytes)
{
    if (op != FI_ATOMIC_READ)
        datatypes[datatype].apply(op, target, operand, COMPARING_OPS & BIT(op) ? compare : operand,
                                  bytes);
}
