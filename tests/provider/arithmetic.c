#include "arithmetic.h"

#include <complex.h>

enum family { SIGNED, UNSIGNED, REAL, COMPLEX };

static const struct {
    enum family family;
    size_t size;
} types[DATATYPES] = {
    [FI_INT8] = { SIGNED, 1 },
    [FI_UINT8] = { UNSIGNED, 1 },
    [FI_INT16] = { SIGNED, 2 },
    [FI_UINT16] = { UNSIGNED, 2 },
    [FI_INT32] = { SIGNED, 4 },
    [FI_UINT32] = { UNSIGNED, 4 },
    [FI_INT64] = { SIGNED, 8 },
    [FI_UINT64] = { UNSIGNED, 8 },
    [FI_INT128] = { SIGNED, 16 },
    [FI_UINT128] = { UNSIGNED, 16 },
    [FI_FLOAT] = { REAL, sizeof(float) },
    [FI_DOUBLE] = { REAL, sizeof(double) },
    [FI_LONG_DOUBLE] = { REAL, sizeof(long double) },
    [FI_FLOAT_COMPLEX] = { COMPLEX, 2 * sizeof(float) },
    [FI_DOUBLE_COMPLEX] = { COMPLEX, 2 * sizeof(double) },
    [FI_LONG_DOUBLE_COMPLEX] = { COMPLEX, 2 * sizeof(long double) },
};

size_t size_of(enum fi_datatype type)
{
    return types[type].size;
}

static bool is_integer(enum fi_datatype type)
{
    return types[type].family <= UNSIGNED;
}

bool is_defined(enum fi_datatype type, unsigned op)
{
    if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP)
        return is_integer(type);
    if (op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT))
        return types[type].family != COMPLEX;
    return true;
}

/* The machine is little-endian. */
static __uint128_t load_bits(enum fi_datatype type, const uint8_t *element)
{
    __uint128_t bits = 0;

    memcpy(&bits, element, size_of(type));
    return bits;
}

static __uint128_t top_bit(enum fi_datatype type)
{
    return (__uint128_t)1 << (8 * size_of(type) - 1);
}

union part {
    float narrow;
    double middle;
    long double wide;
};

static size_t part_size(enum fi_datatype type)
{
    return size_of(type) / (types[type].family == COMPLEX ? 2 : 1);
}

static long double load_part(size_t size, const uint8_t *bytes)
{
    union part part = { .wide = 0 };

    memcpy(&part, bytes, size);
    return size == sizeof(float) ? part.narrow : size == sizeof(double) ? part.middle : part.wide;
}

static void store_part(size_t size, uint8_t *bytes, long double value)
{
    union part part = { .wide = value };

    if (size == sizeof(float))
        part.narrow = (float)value;
    else if (size == sizeof(double))
        part.middle = (double)value;
    memcpy(bytes, &part, size);
}

static long double complex load_number(enum fi_datatype type, const uint8_t *element)
{
    size_t size = part_size(type);

    return load_part(size, element) +
           (size < size_of(type) ? load_part(size, element + size) : 0) * I;
}

static void store_number(enum fi_datatype type, uint8_t *element, long double complex value)
{
    size_t size = part_size(type);

    store_part(size, element, creall(value));
    if (size < size_of(type))
        store_part(size, element + size, cimagl(value));
}

/* Sums and products of these numbers are exact in a float. */
void store_sample(enum fi_datatype type, unsigned sample, uint8_t *element)
{
    const long double complex numbers[SAMPLES] = { 0, 1.5 + 2 * I, -3 + I, 1.5 - I, 0.25 * I };
    __uint128_t integers[SAMPLES] = { 0, 6, -(__uint128_t)3, 0, 0 };

    if (!is_integer(type)) {
        store_number(type, element, numbers[sample]);
        return;
    }
    integers[3] = top_bit(type);
    integers[4] = top_bit(type) - 1;
    memcpy(element, &integers[sample], size_of(type));
}

bool are_equal(enum fi_datatype type, const uint8_t *first, const uint8_t *second)
{
    return is_integer(type) ? load_bits(type, first) == load_bits(type, second)
                            : load_number(type, first) == load_number(type, second);
}

static bool is_less(enum fi_datatype type, const uint8_t *first, const uint8_t *second)
{
    if (!is_integer(type))
        return creall(load_number(type, first)) < creall(load_number(type, second));
    __uint128_t bias = types[type].family == SIGNED ? top_bit(type) : 0;

    return (load_bits(type, first) ^ bias) < (load_bits(type, second) ^ bias);
}

static bool replaces(enum fi_datatype type, unsigned op, const uint8_t *target,
                     const uint8_t *operand, const uint8_t *compare)
{
    bool equal = are_equal(type, compare, target), less = is_less(type, compare, target);
    const bool answers[OPS] = {
        [FI_MIN] = is_less(type, operand, target),
        [FI_MAX] = is_less(type, target, operand),
        [FI_ATOMIC_WRITE] = true,
        [FI_CSWAP] = equal,
        [FI_CSWAP_NE] = !equal,
        [FI_CSWAP_LE] = less || equal,
        [FI_CSWAP_LT] = less,
        [FI_CSWAP_GE] = !less,
        [FI_CSWAP_GT] = !less && !equal,
    };

    return answers[op];
}

static __uint128_t combine_bits(unsigned op, __uint128_t a, __uint128_t b, __uint128_t mask)
{
    const __uint128_t results[OPS] = {
        [FI_SUM] = a + b,   [OP_DIFF] = a - b,
        [FI_PROD] = a * b,  [FI_LOR] = a || b,
        [FI_LAND] = a && b, [FI_LXOR] = !a != !b,
        [FI_BOR] = a | b,   [FI_BAND] = a & b,
        [FI_BXOR] = a ^ b,  [FI_MSWAP] = a ^ ((a ^ b) & mask),
    };

    return results[op];
}

static long double complex combine_numbers(unsigned op, long double complex a,
                                           long double complex b)
{
    if (op == FI_SUM || op == OP_DIFF)
        return op == FI_SUM ? a + b : a - b;
    return op == FI_PROD ? a * b : (int)combine_bits(op, a != 0, b != 0, 0);
}

void compute(enum fi_datatype type, unsigned op, uint8_t *target, const uint8_t *operand,
             const uint8_t *compare)
{
    if (op == FI_MIN || op == FI_MAX || (op >= FI_ATOMIC_READ && op <= FI_CSWAP_GT)) {
        if (replaces(type, op, target, operand, compare))
            memcpy(target, operand, size_of(type));
    } else if (is_integer(type)) {
        __uint128_t result = combine_bits(op, load_bits(type, target), load_bits(type, operand),
                                          load_bits(type, compare));

        memcpy(target, &result, size_of(type));
    } else {
        store_number(type, target,
                     combine_numbers(op, load_number(type, target), load_number(type, operand)));
    }
}
