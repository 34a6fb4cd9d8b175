/* Atomic operations. */
#include "arithmetic.h"

enum { ELEMENTS = SAMPLES * SAMPLES * SAMPLES, BYTES = ELEMENTS * WIDEST, UNALIGNED = 3 };
enum form { PLAIN, FETCHING, COMPARING, FORMS };

static uint8_t before[BYTES], operands[BYTES], compares[BYTES], results[BYTES + 1];
static uint64_t key;

static void open_target(void)
{
    pair_open((struct wishes){ 0 });
    key = fi_mr_key(node_register(receiver, landed, ROOM, REMOTE_ACCESS));
}

static bool is_valid(enum form form, enum fi_datatype type, unsigned op)
{
    bool compares_values = op >= FI_CSWAP && op <= FI_MSWAP;

    return is_defined(type, op) && compares_values == (form == COMPARING) &&
           (op != FI_ATOMIC_READ || form == FETCHING);
}

static ssize_t post_atomic(enum form form, enum fi_datatype type, unsigned op, size_t count)
{
    if (form == PLAIN)
        return fi_atomic(sender->ep, operands, count, NULL, sender->peer, UNALIGNED, key, type, op,
                         NULL);
    if (form == FETCHING)
        return fi_fetch_atomic(sender->ep, op == FI_ATOMIC_READ ? NULL : operands, count, NULL,
                               results, NULL, sender->peer, UNALIGNED, key, type, op, NULL);
    return fi_compare_atomic(sender->ep, operands, count, NULL, compares, NULL, results, NULL,
                             sender->peer, UNALIGNED, key, type, op, NULL);
}

/* The elements have every choice of target, operand and value to compare. */
static void check_operation(enum form form, enum fi_datatype type, unsigned op)
{
    size_t size = size_of(type);
    uint8_t *target = landed + UNALIGNED;

    for (unsigned i = 0; i < ELEMENTS; i++) {
        store_sample(type, i % SAMPLES, before + i * size);
        store_sample(type, i / SAMPLES % SAMPLES, operands + i * size);
        store_sample(type, i / SAMPLES / SAMPLES, compares + i * size);
    }
    memcpy(target, before, ELEMENTS * size);
    OK(post_atomic(form, type, op, ELEMENTS));
    EQUAL(expect_done(sender->tx, NULL).entry.flags, FI_ATOMIC | (form ? FI_READ : FI_WRITE));
    expect_bytes(results, before, form == PLAIN ? 0 : ELEMENTS * size);
    for (size_t at = 0; at < ELEMENTS * size; at += size) {
        compute(type, op, before + at, operands + at, compares + at);
        if (!are_equal(type, target + at, before + at))
            fail_msg("operation %u on type %u is wrong in element %zu", op, type, at / size);
    }
    memset(target, UNTOUCHED, ELEMENTS * size);
    expect_untouched(landed, 2 * BYTES);
}

static void check_validity(enum form form, enum fi_datatype type, unsigned op)
{
    static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
    int expected = is_valid(form, type, op) ? 0 : -FI_EOPNOTSUPP;
    struct fi_atomic_attr attr;
    size_t count = 0;

    EQUAL(fi_query_atomic(sender->domain, type, op, &attr, flags[form]), expected);
    EQUAL(form == PLAIN      ? fi_atomicvalid(sender->ep, type, op, &count)
          : form == FETCHING ? fi_fetch_atomicvalid(sender->ep, type, op, &count)
                             : fi_compare_atomicvalid(sender->ep, type, op, &count),
          expected);
    if (expected) {
        EQUAL(post_atomic(form, type, op, 1), expected);
        return;
    }
    EQUAL(attr.size, size_of(type));
    EQUAL(attr.count, INJECT / size_of(type));
    EQUAL(count, attr.count);
    EQUAL(post_atomic(form, type, op, count + 1), -FI_EMSGSIZE);
}

TEST(atomics__compute_each_operation_on_each_type)
{
    unsigned checked = 0;

    open_target();
    for (unsigned i = 0; i < FORMS * DATATYPES * OPS; i++) {
        unsigned form = i % FORMS, type = i / FORMS % DATATYPES, op = i / FORMS / DATATYPES;

        check_validity(form, type, op);
        if (is_valid(form, type, op))
            check_operation(form, type, op);
        checked += is_valid(form, type, op);
    }
    EQUAL(checked, 10 * 32 + 3 * 25 + 3 * 17); /* integers, reals, complex numbers */
}

TEST(atomics__take_the_longest_arrays_in_pieces)
{
    static uint8_t old[INJECT + 2];
    struct fi_ioc operand[] = { { sent + KIB, 5 }, { sent + KIB + 5, INJECT - 5 } };
    struct fi_ioc compare[] = { { sent, INJECT - 1 }, { sent + INJECT - 1, 1 } };
    struct fi_ioc result[] = { { old, SHORT }, { old + SHORT + 1, INJECT - SHORT } };

    open_target();
    memcpy(landed, sent, INJECT);
    OK(fi_compare_atomicv(sender->ep, operand, NULL, 2, compare, NULL, 2, result, NULL, 2,
                          sender->peer, 0, key, FI_UINT8, FI_CSWAP, NULL));
    expect_done(sender->tx, NULL);
    expect_bytes(landed, sent + KIB, INJECT);
    expect_bytes(old, sent, SHORT);
    expect_bytes(old + SHORT + 1, sent + SHORT, INJECT - SHORT);
}

TEST(atomics__keep_their_order_while_the_target_makes_no_call)
{
    enum { COUNT = 600 };
    static uint64_t seen[COUNT];
    const uint64_t one = 1;

    open_target();
    receiver->is_away = true;
    for (unsigned i = 0; i < COUNT; i++) {
        POST(fi_inject_atomic(sender->ep, &one, 1, sender->peer, 0, key, FI_UINT64, FI_SUM));
        POST(fi_fetch_atomic(sender->ep, &one, 1, NULL, &seen[i], NULL, sender->peer, 0, key,
                             FI_UINT64, FI_SUM, NULL));
    }
    expect_many_done(sender->tx, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        EQUAL(seen[i], 2 * i + 1);
}

static void expect_refused(enum form form, unsigned op, int error)
{
    memcpy(operands, sent, 8);
    memset(compares, UNTOUCHED, 8);
    memcpy(results, sent, 8);
    OK(post_atomic(form, FI_UINT32, op, 2));
    expect_error(sender->tx, NULL, error);
    expect_untouched(landed, KIB);
    expect_bytes(results, sent, 8);
}

TEST(atomics__with_a_wrong_key_range_or_access_touch_nothing)
{
    open_target();
    key += 500;
    expect_refused(PLAIN, FI_SUM, FI_EKEYREJECTED);
    key = fi_mr_key(node_register(receiver, landed, UNALIGNED + 7, REMOTE_ACCESS));
    expect_refused(COMPARING, FI_CSWAP, FI_EACCES);
    key = fi_mr_key(node_register(receiver, landed, KIB, FI_REMOTE_WRITE));
    expect_refused(FETCHING, FI_SUM, FI_EACCES);
    key = fi_mr_key(node_register(receiver, landed, KIB, FI_REMOTE_READ));
    expect_refused(PLAIN, FI_SUM, FI_EACCES);
    expect_refused(FETCHING, FI_ATOMIC_WRITE, FI_EACCES);
    OK(post_atomic(FETCHING, FI_UINT32, FI_ATOMIC_READ, 2));
    expect_done(sender->tx, NULL);
}

GROUP(atomics, CASE(atomics__compute_each_operation_on_each_type),
      CASE(atomics__take_the_longest_arrays_in_pieces),
      CASE(atomics__keep_their_order_while_the_target_makes_no_call),
      CASE(atomics__with_a_wrong_key_range_or_access_touch_nothing))
