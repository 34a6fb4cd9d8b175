/* The choice of an interface, on hosts that the test makes up. */
#include "support/unit.h"

#include "hal_udp/interface.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

enum { MOST = 8, MTU = 1400, LIVE = IFF_UP | IFF_LOWER_UP };

int __wrap_getifaddrs(struct ifaddrs **first);
void __wrap_freeifaddrs(struct ifaddrs *first);
FILE *__wrap_fopen(const char *path, const char *mode);
int __wrap_ioctl(int fd, unsigned long command, struct ifreq *request);

static struct host {
    struct ifaddrs entries[MOST];
    struct sockaddr_in addresses[MOST];
    unsigned count;
    char routes[1024]; /* empty if there is no /proc */
} host;

static struct interface chosen;
static struct failure why;

int __wrap_getifaddrs(struct ifaddrs **first)
{
    *first = host.count ? host.entries : NULL;
    return 0;
}

void __wrap_freeifaddrs(struct ifaddrs *first)
{
    (void)first;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    (void)path, (void)mode;
    return *host.routes ? fmemopen(host.routes, strlen(host.routes), "r") : NULL;
}

int __wrap_ioctl(int fd, unsigned long command, struct ifreq *request)
{
    struct ethtool_drvinfo *driver = (void *)request->ifr_data;

    (void)fd;
    if (command == SIOCGIFMTU) {
        request->ifr_mtu = MTU;
        return 0;
    }
    if (command == SIOCETHTOOL && driver->cmd == ETHTOOL_GDRVINFO) {
        snprintf(driver->driver, sizeof(driver->driver), "%s",
                 strstr(request->ifr_name, "br") ? "bridge" : "veth");
        return 0;
    }
    errno = EOPNOTSUPP;
    return -1;
}

static int forget_host(void **state)
{
    (void)state;
    host = (struct host){ 0 };
    return 0;
}

/* A NULL @address gives an entry that has none. */
static void add(const char *name, const char *address, unsigned flags)
{
    struct ifaddrs *entry = &host.entries[host.count];

    *entry = (struct ifaddrs){ .ifa_name = (char *)name, .ifa_flags = flags };
    if (address) {
        host.addresses[host.count] =
            (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address) };
        entry->ifa_addr = (struct sockaddr *)&host.addresses[host.count];
    }
    if (host.count++)
        entry[-1].ifa_next = entry;
}

static void add_route(const char *name, const char *mask, unsigned metric)
{
    size_t used = strlen(host.routes);

    snprintf(host.routes + used, sizeof(host.routes) - used,
             "%s%s\t00000000\t010200C0\t0003\t0\t0\t%u\t%s\t0\t0\t0\n",
             used ? "" : "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\n",
             name, metric, mask);
}

static const char *choice(const char *wanted)
{
    enum status error = interface_choose(wanted, -1, &chosen, &why);

    assert_true(error == STATUS_OK || error == STATUS_NO_NETWORK);
    return error ? "none" : chosen.name;
}

static void interface__by_default_is_the_most_reachable(void **state)
{
    (void)state;
    assert_string_equal(choice(""), "none");
    add("lo", "127.0.0.1", LIVE | IFF_LOOPBACK);
    add("docker0", "172.17.0.1", LIVE);
    add("br-0123456789ab", "172.18.0.1", LIVE);
    add("unplugged", "203.0.113.1", IFF_UP);
    add("bare", NULL, LIVE);
    assert_string_equal(choice(""), "lo");

    add("br-lan", "192.0.2.1", LIVE);
    assert_string_equal(choice(""), "br-lan");

    add("eth0", "192.0.2.129", LIVE);
    add("eth1", "198.51.100.1", LIVE);
    add_route("eth1", "00FFFFFF", 0);
    assert_string_equal(choice(""), "eth0");

    add_route("br-lan", "00000000", 600);
    add_route("eth1", "00000000", 100);
    add_route("docker0", "00000000", 700);
    assert_string_equal(choice(""), "eth1");
    assert_int_equal(chosen.address, ntohl(inet_addr("198.51.100.1")));
    assert_int_equal(chosen.mtu, MTU);
    assert_int_equal(chosen.gbps, 0);
}

static void interface__is_the_one_asked_for(void **state)
{
    static const char *const cases[][2] = {
        { "ETH1", "eth1" },
        { "docker0", "docker0" },
        { "198.51.100.130", "eth1" },
        { "192.0.2.0/24", "eth0" },
        { "0.0.0.0/0", "eth0" },
        { "198.51.100.255/25", "eth1" },
        { "192.0.2.1/32", "eth0" },
        { "198.51.100.0/25", "" },
        { "down", "" },
        { "203.0.113.1", "" },
        { "192.0.2.1/33", "" },
        { "192.0.2.1/", "" },
        { "192.0.2.1/8x", "" },
        { "192.0.2/24", "" },
        { "eth", "" },
        { "192.0.2.1/-1", "" },
        { "192.0.2.1/-0", "" },
        { "^eth0", "" },
        { "eth0,eth1", "" },
        { "/0", "" },
        { "192.0.2.10000000000/8", "" },
    };

    (void)state;
    add("eth0", "192.0.2.1", LIVE);
    add("eth1", "198.51.100.130", LIVE);
    add("docker0", "172.17.0.1", LIVE);
    add("down", "203.0.113.1", 0);
    add_route("eth0", "00000000", 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_string_equal(choice(cases[i][0]), *cases[i][1] ? cases[i][1] : "none");
        assert_true(*cases[i][1] || (strstr(why.text, "_IFACE=") && strstr(why.text, cases[i][0])));
    }
}

static void interface__a_refusal_lists_those_that_exist(void **state)
{
    (void)state;
    assert_string_equal(choice("eth9"), "none");
    assert_non_null(strstr(why.text, "this host has none"));
    add("eth1", "203.0.113.1", 0);
    add("docker0", "172.17.0.1", LIVE);
    for (int asks = 0; asks < 2; asks++) {
        assert_string_equal(choice(asks ? "eth9" : ""), "none");
        assert_non_null(strstr(why.text, "PSM2_UDP_IFACE"));
        assert_non_null(strstr(why.text, "has eth1 (203.0.113.1, down), docker0 (172.17.0.1)"));
    }
    while (host.count < MOST)
        add("a-very-long-one", "198.151.100.100", 0);
    assert_string_equal(choice("eth9"), "none");
    assert_string_equal(why.text + strlen(why.text) - 3, "...");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(interface__by_default_is_the_most_reachable, forget_host),
        cmocka_unit_test_setup(interface__is_the_one_asked_for, forget_host),
        cmocka_unit_test_setup(interface__a_refusal_lists_those_that_exist, forget_host),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
