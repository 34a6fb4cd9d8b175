"""Several links, links that fail, and paths that narrow."""

import re
import unittest

from evidence import MIB
from lab import PROVIDER, PSM2, PSM2_UNAIDED, Case, link

FAILED, BACK = "has failed", "works again"
DATA_LINKS = "eth0", "eth1"


class TwoLinks(Case):
    """The launcher has a link of its own, which carries no UDP."""

    def setUp(self):
        super().setUp()
        link("eth0", self.a, "192.0.2.1/24", self.b, "192.0.2.2/24")
        link("eth1", self.a, "198.51.100.1/24", self.b, "198.51.100.2/24")
        link("docker0", self.a, "203.0.113.1/24", self.b, "203.0.113.2/24")

    def confine(self, on_a, on_b=None):
        self.a.set(PSM2_UDP_IFACE=on_a)
        self.b.set(PSM2_UDP_IFACE=on_b or on_a)

    def talk(self, way, options=""):
        job = self.start(way, options=f"--mca oob_tcp_if_include docker0 {options}", endless=True)
        job.wait_for_rounds()
        return job

    def wait_for_traffic(self, job, *devices):
        goals = [(host, device, host.sent(device) + 2 * MIB)
                 for host in (self.a, self.b) for device in devices]
        job.wait_until(lambda: all(host.sent(device) > goal for host, device, goal in goals))

    def assert_only_on(self, job, used, unused):
        """A path is taken once it is proven, which may be a while after the start."""
        def is_spared():
            before = [host.sent(unused) for host in (self.a, self.b)]
            self.wait_for_traffic(job, used)
            return all(host.sent(unused) - start < MIB / 4
                       for host, start in zip((self.a, self.b), before))

        job.wait_until(is_spared)


class Choice(TwoLinks):
    def add_a_slow_main_link(self):
        self.link_with_speed("slow", 1000, "198.18.0.1/24", "198.18.0.2/24")
        for host in self.a, self.b:
            host.run("ip link set eth0 down; ip link set slow mtu 9000;"
                     "ip route add default dev slow")
            host.list_hosts(a="198.18.0.1", b="198.18.0.2")

    def test_an_excluded_link_is_spared_though_it_is_faster(self):
        self.add_a_slow_main_link()
        job = self.talk(PSM2_UNAIDED, "--mca btl_tcp_if_exclude lo,eth1")
        self.assert_only_on(job, "slow", "eth1")
        job.finish()

    def test_the_faster_link_is_preferred(self):
        self.add_a_slow_main_link()
        for way in PSM2_UNAIDED, PROVIDER:
            job = self.talk(way)
            self.assert_only_on(job, "eth1", "slow")
            job.finish()

    def test_the_wider_of_equal_links_is_preferred(self):
        for host in self.a, self.b:
            host.run("ip link set eth1 mtu 9000; ip route add default dev eth0")
        for way in PSM2, PROVIDER:
            job = self.talk(way)
            self.assert_only_on(job, "eth1", "eth0")
            job.finish()

    def test_a_hint_is_followed(self):
        for used, unused in DATA_LINKS, DATA_LINKS[::-1]:
            job = self.talk(PSM2, f"--mca btl_tcp_if_include {used}")
            self.assert_only_on(job, used, unused)
            job.finish()

    def test_a_confined_endpoint_is_on_no_other_address(self):
        self.a.set(PSM2_UDP_IFACE="eth1")
        self.a.filter("oifname != eth1 meta l4proto udp counter", hook="output")
        for way in PSM2, PROVIDER:
            job = self.talk(way)
            bound = [line.split()[3].rpartition(":")[0]
                     for line in self.a.run("ss -Huan").splitlines()]
            self.assertEqual(set(bound), {"198.51.100.1"})
            job.finish()
        self.assertEqual(self.a.counted(), 0)

    def test_lists_as_people_type_them(self):
        self.b.run("ip link set eth1 mtu 1300")
        self.a.run("ip link set eth1 mtu 9000")
        for way, on_a, on_b in ((PSM2, "eth0,eth1", "eth1, eth0"),
                                (PROVIDER, "198.51.100.0/24 192.0.2.1", "ETH0,eth1,"),
                                (PSM2, "ib0,eth1,eth0,eth1", "eth0,eth1,lo")):
            self.confine(on_a, on_b)
            job = self.talk(way)
            self.wait_for_traffic(job, *DATA_LINKS)
            job.finish()

    def test_lists_of_different_lengths(self):
        for way, on_a, on_b in (PSM2, "eth0,eth1", "eth1"), (PROVIDER, "eth1", "eth0,eth1"):
            self.confine(on_a, on_b)
            job = self.talk(way)
            self.assert_only_on(job, "eth1", "eth0")
            job.finish()

    def test_the_first_link_is_dead_from_the_start(self):
        self.confine("eth0,eth1")
        self.b.filter("iifname eth0 drop")
        job = self.talk(PROVIDER)
        self.b.filter()
        self.wait_for_traffic(job, *DATA_LINKS)
        job.finish()


class Failover(TwoLinks):
    def set_down(self, device):
        self.a.run(f"ip link set {device} down")
        return lambda: self.a.run(f"ip link set {device} up")

    def drop_both_ways(self, device):
        for host in self.a, self.b:
            host.filter(f"iifname {device} drop")
        return lambda: (self.a.filter(), self.b.filter())

    def drop_one_way(self, device):
        self.b.filter(f"iifname {device} drop")
        return self.b.filter

    def reject(self, device):
        self.b.filter(f"iifname {device} meta l4proto udp reject")
        return self.b.filter

    def fail_each(self, way, fault, devices=DATA_LINKS, options=""):
        job = self.talk(way, options)
        for device in devices:
            self.wait_for_traffic(job, device)
            job.wait_for_rounds(50)  # in which a path that stands by is proven
            before = job.output()
            mend = fault(device)
            job.wait_for_text(FAILED, before.count(FAILED) + 2)
            job.wait_for_rounds()
            mend()
            job.wait_for_text(BACK, before.count(BACK) + 2)
            self.wait_for_traffic(job, device)
        changes = re.findall(rf"path by (\S+) to (\S+) ({FAILED}|{BACK})", job.finish())
        for end in ".1", ".2":
            self.assertEqual([(name, change) for name, to, change in changes if to.endswith(end)],
                             [(name, change) for name in devices for change in (FAILED, BACK)])

    def fail_listed(self, way, fault):
        self.confine("eth0,eth1")
        self.fail_each(way, fault)

    def fail_unlisted(self, way, fault):
        self.fail_each(way, fault, ["eth0"], "--mca btl_tcp_if_include eth0")

    def test_listed_links_go_down(self):
        self.fail_listed(PSM2, self.set_down)

    def test_listed_links_go_down_under_the_provider(self):
        self.fail_listed(PROVIDER, self.set_down)

    def test_listed_links_fall_silent(self):
        self.fail_listed(PSM2, self.drop_both_ways)

    def test_listed_links_fall_silent_one_way(self):
        self.fail_listed(PROVIDER, self.drop_one_way)

    def test_listed_links_are_rejected(self):
        self.fail_listed(PSM2, self.reject)

    def test_an_unlisted_link_goes_down(self):
        self.fail_unlisted(PSM2, self.set_down)

    def test_an_unlisted_link_falls_silent(self):
        self.fail_unlisted(PROVIDER, self.drop_both_ways)

    def test_an_unlisted_link_falls_silent_one_way(self):
        self.fail_unlisted(PSM2, self.drop_one_way)

    def test_the_first_link_dies_before_the_first_message(self):
        self.confine("eth0,eth1")
        for way in PSM2, PROVIDER:
            self.b.filter()
            job = self.start(way, options="--mca oob_tcp_if_include docker0 -x TALK_AFTER=go")
            job.wait_for_text("is waiting", 2)
            self.b.filter("iifname eth0 drop")
            (self.folder / "go").touch()
            job.finish()
            (self.folder / "go").unlink()

    def test_the_links_take_turns(self):
        self.confine("eth0,eth1")
        job = self.talk(PSM2)
        for device in DATA_LINKS * 2:
            self.drop_both_ways(device)
            job.wait_for_rounds()
        job.finish()

    def test_only_the_last_paths_death_ends_the_job(self):
        self.confine("eth0,eth1")
        for way in PSM2, PROVIDER:
            self.b.filter()
            job = self.talk(way, "-x PSM2_PEER_TIMEOUT=5")
            self.wait_for_traffic(job, *DATA_LINKS)
            self.b.filter("iifname eth0 drop")
            job.wait_for_rounds(600)  # which outlast the timeout
            self.b.filter("iifname { eth0, eth1 } drop")
            self.assertNotEqual(job.wait_for_end(), 0)
            self.assertRegex(job.summary(), "lost .* it was silent")


class Narrowing(Case):
    def route(self, own, gateway):
        self.router = self.host("router")
        self.router.forward()
        for n, host in (1, self.a), (2, self.b):
            link(f"up{n}", host, own.format(n), self.router, gateway.format(n), mtu=9000)
            host.run(f"ip route add default via {gateway.format(n).split('/')[0]}")
        link("docker0", self.a, "203.0.113.1/24", self.b, "203.0.113.2/24")

    def narrow_with_icmp(self, mtu):
        for family in "-4", "-6":
            self.router.run(f"ip {family} route show | grep -v fe80 | while read -r to _ device _;"
                            f"do ip {family} route flush $to;"
                            f"ip route add $to dev $device mtu lock {mtu}; done")

    def narrow_silently(self, mtu):
        self.router.filter(f"meta length > {mtu} drop", hook="prerouting")

    def wait_for_packets_over(self, job, size):
        for host in self.a, self.b:
            host.filter(f"meta l4proto udp meta length > {size} counter")
        job.wait_until(lambda: min(self.a.counted(), self.b.counted()) > 1000)

    def narrow_and_widen(self, way, narrow, mtus):
        job = self.start(way, options="--mca oob_tcp_if_include docker0", endless=True)
        for mtu in 9000, *mtus, 9000:
            narrow(mtu)
            job.wait_for_rounds()
            self.wait_for_packets_over(job, mtu * 9 // 10)
        job.finish()
        for host in self.a, self.b:
            self.assertNotRegex(host.run("nstat -as"), "ReasmReqds|FragOKs")

    def test_with_icmp(self):
        self.route("198.18.{}.1/24", "198.18.{}.2/24")
        self.narrow_and_widen(PSM2, self.narrow_with_icmp, (1500, 576))

    def test_without_icmp(self):
        self.route("198.18.{}.1/24", "198.18.{}.2/24")
        self.narrow_and_widen(PSM2, self.narrow_silently, (1500, 1400, 600, 1500))

    def test_without_icmp_under_the_provider(self):
        self.route("198.18.{}.1/24", "198.18.{}.2/24")
        self.narrow_and_widen(PROVIDER, self.narrow_silently, (1280,))

    def test_over_ipv6(self):
        self.need_ipv6()
        self.route("2001:db8:{}::1/64", "2001:db8:{}::2/64")
        for narrow in self.narrow_silently, self.narrow_with_icmp:
            self.narrow_and_widen(PROVIDER, narrow, (1280,))

    def test_a_peer_that_gets_only_probes_is_given_up(self):
        self.route("198.18.{}.1/24", "198.18.{}.2/24")
        job = self.start(PSM2, endless=True,
                         options="--mca oob_tcp_if_include docker0 -x PSM2_PEER_TIMEOUT=5")
        job.wait_for_rounds()
        self.narrow_silently(200)
        self.assertNotEqual(job.wait_for_end(), 0)
        self.assertIn("lost ", job.summary())


if __name__ == "__main__":
    unittest.main()
