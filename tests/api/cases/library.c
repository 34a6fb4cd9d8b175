/* Starting and stopping the library, and the calls that need no endpoint. */
#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "transfer.h"

CASE(library_capabilities_need_no_init, 1, BARE)
{
    const uint64_t both = PSM2_MULTI_EP_CAP | PSM2_LIB_REFCOUNT_CAP;

    EQUAL(psm2_get_capability_mask(UINT64_MAX), both);
    EQUAL(psm2_get_capability_mask(PSM2_MULTI_EP_CAP), PSM2_MULTI_EP_CAP);
    EQUAL(psm2_get_capability_mask(PSM2_LIB_REFCOUNT_CAP), PSM2_LIB_REFCOUNT_CAP);
    EQUAL(psm2_get_capability_mask(~both), 0);
}

CASE(library_job_keys_differ, 1, BARE)
{
    psm2_uuid_t keys[20] = { { 0 } };

    for (int i = 1; i < COUNT(keys); i++) {
        psm2_uuid_generate(keys[i]);
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(memcmp(keys[i], keys[earlier], sizeof(keys[i])) != 0);
    }
}

static void check_not_started(void)
{
    struct psm2_ep_open_opts options;
    uint32_t units;
    psm2_epid_t epid;
    psm2_ep_t ep;

    RETURNS(psm2_ep_num_devunits(&units), PSM2_INIT_NOT_INIT);
    RETURNS(psm2_ep_open_opts_get_defaults(&options), PSM2_INIT_NOT_INIT);
    RETURNS(psm2_ep_open(board->key, NULL, &ep, &epid), PSM2_INIT_NOT_INIT);
    RETURNS(psm2_finalize(), PSM2_INIT_NOT_INIT);
}

CASE(library_refuses_calls_before_init, 1, BARE)
{
    check_not_started();
}

CASE(library_accepts_versions_1_and_2, 1, BARE)
{
    static const int good[][2] = { { 2, 2 }, { 2, 0 }, { 2, 99 }, { 1, 16 } }, bad[] = { 0, 3, -1 };

    for (int i = 0; i < COUNT(bad); i++) {
        int major = bad[i], minor = 0;

        REPORTS(psm2_init(&major, &minor), PSM2_INIT_BAD_API_VERSION);
    }
    for (int i = 0; i < COUNT(good); i++) {
        int major = good[i][0], minor = good[i][1];

        OK(psm2_init(&major, &minor));
        EQUAL(major, PSM2_VERNO_MAJOR);
        EQUAL(minor, PSM2_VERNO_MINOR);
    }
    for (int i = 0; i < COUNT(good); i++)
        OK(psm2_finalize());
    check_not_started();
}

CASE(library_inner_finalize_closes_nothing, 2, 0)
{
    start_library();
    OK(psm2_finalize());
    exchange(rank, 1);
}

CASE(library_starts_again, 2, BARE | APART)
{
    for (int life = 0; life < 3; life++) {
        start_library();
        open_endpoint(rank);
        connect_rank(rank, !rank->index);
        exchange(rank, life);
        barrier(rank);
        close_endpoint(rank);
        OK(psm2_finalize());
        check_not_started();
    }
}

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    int count = 0;

    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void finalize_with_endpoint_open(struct rank *rank)
{
    psm2_epinfo_t info;
    int count = 1;

    start_library();
    RETURNS(psm2_ep_query(&count, &info), PSM2_EP_WAS_CLOSED);
    open_endpoint(rank);
    connect_rank(rank, 0);
    send_blocking(rank, 0, numbered(1, SMALL));
    OK(psm2_finalize());
}

/* The counts start after one life, since a sanitizer or a device model may keep something. */
CASE(library_finalize_closes_open_endpoints, 1, BARE)
{
    finalize_with_endpoint_open(rank);
    const int descriptors = count_entries("/proc/self/fd");
    const int threads = count_entries("/proc/self/task");

    for (int life = 0; life < 3; life++)
        finalize_with_endpoint_open(rank);
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    note("waiting for the library's threads to go");
    while (count_entries("/proc/self/task") > threads)
        usleep(1000);
}
