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
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

enum { MOST = 12, MTU = 1400, LIVE = IFF_UP | IFF_LOWER_UP };

int __wrap_getifaddrs(struct ifaddrs **first);
void __wrap_freeifaddrs(struct ifaddrs *first);
FILE *__wrap_fopen(const char *path, const char *mode);
int __wrap_ioctl(int fd, unsigned long command, struct ifreq *request);
int __real_socket(int family, int type, int protocol);
int __wrap_socket(int family, int type, int protocol);
int __wrap_connect(int fd, const union socket_address *to, socklen_t length);
int __wrap_getsockname(int fd, union socket_address *own, socklen_t *length);
int __wrap_getsockopt(int fd, int level, int name, int *value, socklen_t *length);

static struct host {
    struct ifaddrs entries[MOST];
    union socket_address addresses[MOST], masks[MOST];
    unsigned count;
    const char *default_source; /* of the default route, if there is one */
    char hosts[256], arp[256], if_inet6[256], parameters[256];
    bool forbids_ipv6;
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
    char *text = strstr(path, "/etc/hosts")     ? host.hosts
                 : strstr(path, "net/arp")      ? host.arp
                 : strstr(path, "net/if_inet6") ? host.if_inet6
                 : strstr(path, "/etc/openmpi") ? host.parameters
                                                : NULL;

    return text && *text ? fmemopen(text, strlen(text), mode) : NULL;
}

int __wrap_socket(int family, int type, int protocol)
{
    return family == AF_INET6 && host.forbids_ipv6 ? -1 : __real_socket(AF_INET, type, protocol);
}

int __wrap_connect(int fd, const union socket_address *to, socklen_t length)
{
    (void)fd, (void)length;
    return host.default_source &&
                   (to->any.sa_family == AF_INET6) == !!strchr(host.default_source, ':')
               ? 0
               : -1;
}

static socklen_t parse(const char *text, union socket_address *to)
{
    struct hal_address address;

    assert_true(address_parse(text, &address));
    return address_to_socket(&address, strchr(text, ':') ? AF_INET6 : AF_INET, to);
}

int __wrap_getsockname(int fd, union socket_address *own, socklen_t *length)
{
    (void)fd;
    *length = parse(host.default_source, own);
    return 0;
}

int __wrap_getsockopt(int fd, int level, int name, int *value, socklen_t *length)
{
    (void)fd, (void)level, (void)name;
    *value = MTU;
    *length = sizeof(*value);
    return 0;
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
static void add_masked(const char *name, const char *address, const char *mask, unsigned flags)
{
    struct ifaddrs *entry = &host.entries[host.count];

    *entry = (struct ifaddrs){ .ifa_name = (char *)name, .ifa_flags = flags };
    if (address) {
        parse(address, &host.addresses[host.count]);
        parse(mask, &host.masks[host.count]);
        entry->ifa_addr = &host.addresses[host.count].any;
        entry->ifa_netmask = &host.masks[host.count].any;
    }
    if (host.count++)
        entry[-1].ifa_next = entry;
}

static void add(const char *name, const char *address, unsigned flags)
{
    add_masked(name, address,
               address && strchr(address, ':') ? "ffff:ffff:ffff:ffff::" : "255.255.255.0", flags);
}

/* The names or addresses that are chosen, in the order in which an endpoint has them. */
static const char *list_chosen(const char *wanted, bool by_address)
{
    static char list[256];
    struct interfaces interfaces;
    enum status error = interfaces_choose(wanted, &interfaces, &why);
    char address[INET6_ADDRSTRLEN];
    size_t used = 0;

    assert_true(error == STATUS_OK || error == STATUS_NO_NETWORK);
    for (unsigned entry = 0; entry < MOST; entry++) {
        for_each_interface(at, &interfaces) {
            if (!at->is_chosen || at->entry != entry)
                continue;
            chosen = used ? chosen : *at;
            used += snprintf(list + used, sizeof(list) - used, "%s%s", used ? " " : "",
                             by_address ? address_text(&at->address, address) : at->name);
        }
    }
    free(interfaces.all);
    return error ? "none" : list;
}

static const char *choice(const char *wanted)
{
    return list_chosen(wanted, false);
}

static const char *addresses(const char *wanted)
{
    return list_chosen(wanted, true);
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
    assert_string_equal(choice(""), "eth0 eth1 br-lan");

    snprintf(host.arp, sizeof(host.arp),
             "IP address HW type Flags\n192.0.2.7 0x1 0x0 - * eth0\n"
             "198.51.100.7 0x1 0x2 - * eth1\n");
    assert_string_equal(choice(""), "eth1 eth0 br-lan");
    assert_int_equal(hal_address_node(&chosen.address), ntohl(inet_addr("198.51.100.1")));
    assert_int_equal(chosen.mtu, MTU);
    assert_int_equal(chosen.address.link, 0);

    host.default_source = "192.0.2.1";
    assert_string_equal(choice(""), "br-lan eth1 eth0");
    host.default_source = "172.17.0.1";
    assert_string_equal(choice(""), "docker0 eth1 eth0 br-lan");
}

static void name_this_host(const char *address)
{
    struct utsname names;

    uname(&names);
    snprintf(host.hosts, sizeof(host.hosts), "127.0.1.1 %s\n%s\tother %s # ours\n", names.nodename,
             address, names.nodename);
}

static void interface__follows_the_hosts_name_and_then_the_mpis_settings(void **state)
{
    (void)state;
    add("eth0", "192.0.2.1", LIVE);
    add("eth1", "198.51.100.1", LIVE);
    add("eth2", "203.0.113.1", LIVE);
    host.default_source = "192.0.2.1";
    name_this_host("198.51.100.1");
    assert_string_equal(choice(""), "eth1 eth0 eth2");
    snprintf(host.parameters, sizeof(host.parameters), "btl_tcp_if_exclude = lo,eth1\n");
    assert_string_equal(choice(""), "eth0 eth2 eth1");
    snprintf(host.parameters, sizeof(host.parameters),
             "#btl_tcp_if_include=eth0\nbtl_tcp_if_include=203.0.113.0/24\n");
    assert_string_equal(choice(""), "eth2 eth1 eth0");
    assert_int_equal(chosen.address.link, LINK_IS_HINTED);
    setenv("OMPI_MCA_btl_tcp_if_include", "ib0,eth0", 1);
    assert_string_equal(choice(""), "eth0 eth1 eth2");
    assert_string_equal(choice("eth2"), "eth2");
    unsetenv("OMPI_MCA_btl_tcp_if_include");
}

static void interface__puts_addresses_last_that_many_hosts_have(void **state)
{
    (void)state;
    add("lo", "127.0.0.1", LIVE | IFF_LOOPBACK);
    add_masked("lo", "203.0.113.9", "255.255.255.255", LIVE | IFF_LOOPBACK);
    add("nat", "10.0.2.15", LIVE);
    add("eth0", "169.254.3.1", LIVE);
    add("eth0", "192.0.2.1", LIVE);
    add("eth0", "192.0.2.2", LIVE);
    host.default_source = "10.0.2.15";
    assert_string_equal(addresses(""), "192.0.2.1 203.0.113.9 169.254.3.1 10.0.2.15");
    assert_string_equal(addresses("eth0"), "192.0.2.1");
    assert_string_equal(addresses("lo"), "127.0.0.1");
}

static void interface__of_a_routed_host_is_loopback(void **state)
{
    (void)state;
    add("lo", "127.0.0.1", LIVE | IFF_LOOPBACK);
    add_masked("lo", "203.0.113.9", "255.255.255.255", LIVE | IFF_LOOPBACK);
    assert_string_equal(addresses(""), "203.0.113.9");
    add_masked("eth0", "192.0.2.0", "255.255.255.254", LIVE);
    host.default_source = "192.0.2.0";
    assert_string_equal(addresses(""), "203.0.113.9 192.0.2.0");
}

static void interface__takes_lasting_ipv6_addresses_after_ipv4s(void **state)
{
    (void)state;
    add("lo", "127.0.0.1", LIVE | IFF_LOOPBACK);
    add("lo", "::1", LIVE | IFF_LOOPBACK);
    add("eth0", "fe80::1", LIVE);
    assert_string_equal(addresses(""), "127.0.0.1");
    add("eth0", "2001:db8::77", LIVE);
    add("eth0", "2001:db8::1", LIVE);
    snprintf(host.if_inet6, sizeof(host.if_inet6),
             "20010db8000000000000000000000077 02 40 00 01 eth0\n");
    host.default_source = "2001:db8::77";
    assert_string_equal(addresses(""), "2001:db8::1");
    assert_string_equal(addresses("eth0"), "2001:db8::1");
    add("eth0", "192.0.2.1", LIVE);
    assert_string_equal(addresses(""), "192.0.2.1 2001:db8::1");
    assert_string_equal(addresses("eth0"), "192.0.2.1");
    assert_string_equal(addresses("2001:DB8::/32"), "2001:db8::1");
    host.forbids_ipv6 = true;
    assert_string_equal(addresses(""), "192.0.2.1");
}

static void interface__a_list_has_at_most_four_links(void **state)
{
    static const char *const names[] = { "a", "b", "c", "d", "e" };
    static const char *const own[] = { "10.1.0.1", "10.2.0.1", "10.3.0.1", "10.4.0.1", "10.5.0.1" };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        add(names[i], own[i], LIVE);
    assert_string_equal(choice("d,d,c,b,a,10.1.0.1"), "d c b a");
    assert_string_equal(choice("a,b,c,d,e"), "none");
    assert_non_null(strstr(why.text, "at most 4"));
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
        { "eth0,eth1", "eth0 eth1" },
        { " eth1, 192.0.2.0/24,", "eth1 eth0" },
        { "eth1 eth0;docker0", "eth1 eth0 docker0" },
        { "down,eth1", "eth1" },
        { ",", "" },
        { "/0", "" },
        { "192.0.2.10000000000/8", "" },
    };

    (void)state;
    add("eth0", "192.0.2.1", LIVE);
    add("eth1", "198.51.100.130", LIVE);
    add("docker0", "172.17.0.1", LIVE);
    add("down", "203.0.113.1", 0);
    host.default_source = "192.0.2.1";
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
        assert_non_null(strstr(why.text, "eth1 (203.0.113.1, down)"));
        assert_non_null(strstr(why.text, "docker0 (172.17.0.1)"));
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
        cmocka_unit_test_setup(interface__follows_the_hosts_name_and_then_the_mpis_settings,
                               forget_host),
        cmocka_unit_test_setup(interface__puts_addresses_last_that_many_hosts_have, forget_host),
        cmocka_unit_test_setup(interface__of_a_routed_host_is_loopback, forget_host),
        cmocka_unit_test_setup(interface__takes_lasting_ipv6_addresses_after_ipv4s, forget_host),
        cmocka_unit_test_setup(interface__a_list_has_at_most_four_links, forget_host),
        cmocka_unit_test_setup(interface__is_the_one_asked_for, forget_host),
        cmocka_unit_test_setup(interface__a_refusal_lists_those_that_exist, forget_host),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
