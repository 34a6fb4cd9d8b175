"""Networks on which a job must run with no setting of ours."""

import json
import unittest

from lab import PROVIDER, PSM2, PSM2_UNAIDED, Case, built, link


class Layout(Case):
    def join(self, device="eth0", network="192.0.2"):
        link(device, self.a, f"{network}.1/24", self.b, f"{network}.2/24")

    def launch_by(self, device):
        """Open MPI's own connection would be slow to give up an address that leads nowhere."""
        return f"--mca oob_tcp_if_include {device}"

    def uses(self, host):
        report = json.loads(host.run(f"{built('PSM2_INFO')} --json || true"))
        return {entry["address"]: entry["use"] for entry in report["interfaces"]}


class HeadNode(Layout):
    def test_its_default_route_leads_outside(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.join()
        self.assert_works()
        uses = self.uses(self.a)
        self.assertEqual([uses[address] for address in ("203.0.113.5", "192.0.2.1", "127.0.0.1")],
                         ["chosen for UDP", "offered to peers too", "not chosen"])

    def test_it_is_the_gateway_of_the_others(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.join()
        self.b.run("ip route add default via 192.0.2.1")
        self.assert_works()
        self.assert_works(self.b, self.a)

    def test_the_others_default_route_leads_nowhere(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.join()
        self.b.run("ip route add default via 192.0.2.254")
        self.assert_works(options=self.launch_by("eth0"))

    def test_every_default_route_leads_outside(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.b.dead_end("wan", "198.51.100.5/24", "198.51.100.1")
        self.join()
        self.assert_works(ways=(PSM2, PROVIDER), options=self.launch_by("eth0"))
        for host in self.a, self.b:
            host.list_hosts(a="192.0.2.1", b="192.0.2.2")
        self.assert_works(ways=[PSM2_UNAIDED], options=self.launch_by("eth0"))

    def test_two_of_them_are_joined_point_to_point(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.b.dead_end("wan", "198.51.100.5/24", "198.51.100.1")
        link("eth0", self.a, "192.0.2.1/30", self.b, "192.0.2.2/30")
        self.assert_works(ways=(PSM2, PROVIDER), options=self.launch_by("eth0"))


class LinkLocal(Layout):
    def test_before_the_real_address(self):
        link("eth0", self.a, "169.254.1.1/16 192.0.2.1/24", self.b, "169.254.1.1/16 192.0.2.2/24")
        self.assert_works(options=self.launch_by("192.0.2.0/24"))

    def test_after_the_real_address_of_one_host(self):
        link("eth0", self.a, "192.0.2.1/24 169.254.1.1/16", self.b, "192.0.2.2/24")
        self.assert_works()

    def test_on_another_interface_that_comes_first(self):
        self.a.dead_end("bmc", "169.254.0.2/16")
        self.b.dead_end("bmc", "169.254.0.3/16")
        self.join()
        self.assert_works(options=self.launch_by("eth0"))

    def test_on_another_interface_with_the_default_route(self):
        self.join()
        for host in self.a, self.b:
            host.dead_end("bmc", "169.254.0.2/16", "169.254.0.1")
        self.assert_works(options=self.launch_by("eth0"))

    def test_it_is_all_that_the_hosts_share(self):
        self.a.dead_end("wan", "203.0.113.5/24", "203.0.113.1")
        self.b.dead_end("wan", "198.51.100.5/24", "198.51.100.1")
        link("eth0", self.a, "169.254.1.1/16", self.b, "169.254.1.2/16")
        self.assert_works(ways=(PSM2, PROVIDER), options=self.launch_by("eth0"))


class Management(Layout):
    def test_shared(self):
        self.join("mgmt", "198.51.100")
        self.join()
        self.assert_works()

    def test_not_shared_and_first(self):
        self.a.dead_end("mgmt", "198.51.100.1/24")
        self.b.dead_end("mgmt", "203.0.113.2/24")
        self.join()
        self.assert_works()

    def test_not_shared_and_last(self):
        self.join()
        self.a.dead_end("mgmt", "198.51.100.1/24")
        self.b.dead_end("mgmt", "203.0.113.2/24")
        self.assert_works()

    def test_one_subnet_that_is_not_joined(self):
        self.a.dead_end("mgmt", "198.51.100.1/24")
        self.b.dead_end("mgmt", "198.51.100.2/24")
        self.join()
        self.assert_works(options=self.launch_by("eth0"))


class Nat(Layout):
    def make_guests(self, network):
        for host in self.a, self.b:
            host.dead_end("nat", f"{network}.15/24", f"{network}.2")
        self.join()

    def test_with_a_hint(self):
        self.make_guests("198.51.100")
        for hint in "btl_tcp_if_include 192.0.2.0/24", "btl_tcp_if_exclude lo,nat":
            self.assert_works(options=f"{self.launch_by('eth0')} --mca {hint}")

    def test_with_no_hint(self):
        self.make_guests("198.51.100")
        self.assert_works(ways=(PSM2, PROVIDER), options=self.launch_by("eth0"))

    def test_the_usual_address_needs_no_clue(self):
        self.make_guests("10.0.2")
        self.assert_works(options=self.launch_by("eth0"))


class Routed(Layout):
    """The router knows the way to each host's /32, and tells no host of another's link."""

    def route_hosts(self, ends, has_source, to="default"):
        router = self.host("router")
        router.forward()
        for n, host in (1, self.a), (2, self.b):
            own, gateway = (end.format(n) for end in ends)
            host.run(f"ip address add 192.0.2.{n}/32 dev lo")
            link(f"up{n}", host, own, router, gateway)
            host.run(f"ip route add {to} via {gateway.split('/')[0]} dev up{n} onlink"
                     + f" src 192.0.2.{n}" * has_source)
            router.run(f"ip route add 192.0.2.{n} dev up{n}")
        return router

    def test_numbered_links(self):
        self.route_hosts(("198.18.{}.1/31", "198.18.{}.0/31"), has_source=False)
        self.assert_works()

    def test_numbered_links_that_lead_no_further(self):
        router = self.route_hosts(("198.18.{}.1/24", "198.18.{}.2/24"), has_source=True)
        router.filter("meta l4proto udp ip daddr 198.18.0.0/16 drop", hook="forward")
        self.assert_works()

    def test_wide_links_and_no_source(self):
        self.route_hosts(("198.18.{}.1/24", "198.18.{}.2/24"), has_source=False)
        self.assert_works()

    def test_unnumbered_links(self):
        self.route_hosts(("192.0.2.{}/32", "192.0.2.254/32"), has_source=False)
        self.assert_works()

    def test_links_with_no_address(self):
        self.route_hosts(("", "192.0.2.254/32"), has_source=True, to="192.0.2.0/24")
        self.join("docker0", "203.0.113")  # for Open MPI, which ignores lo as we ignore this
        self.assert_works(options=self.launch_by("docker0"))

    def test_the_same_address_on_every_loopback_is_a_services(self):
        self.join()
        for host in self.a, self.b:
            host.run("ip address add 203.0.113.9/32 dev lo")
        self.assert_works()


class Ipv6(Layout):
    def setUp(self):
        self.need_ipv6()
        super().setUp()

    def route_prefixes(self):
        router = self.host("router")
        router.forward()
        for n, host in (1, self.a), (2, self.b):
            link(f"up{n}", host, f"2001:db8:{n}::a:b:c:{n}/64", router, f"2001:db8:{n}::1/64")
            host.run(f"ip route add default via 2001:db8:{n}::1")

    def test_one_prefix(self):
        link("eth0", self.a, "2001:db8::1/64", self.b, "2001:db8::abcd:2/64")
        self.assert_works(ways=(PSM2, PROVIDER))
        self.assertEqual(self.uses(self.a)["2001:db8::1"], "chosen for UDP")

    def test_prefixes_that_a_hosts_file_names(self):
        self.route_prefixes()
        for host in self.a, self.b:
            host.list_hosts(a="2001:db8:1::a:b:c:1", b="2001:db8:2::a:b:c:2")
        self.assert_works(ways=(PSM2, PROVIDER))

    def test_other_prefixes_need_the_provider(self):
        self.route_prefixes()
        self.assert_works(ways=[PROVIDER])
        self.start(PSM2).wait_for_text("or else be listed in /etc/hosts")

    def test_a_host_with_both_families_and_one_with_ipv6(self):
        link("eth0", self.a, "192.0.2.1/24 2001:db8::1/64", self.b, "2001:db8::2/64")
        self.assert_works(ways=(PSM2, PROVIDER))
        self.assert_works(self.b, self.a, ways=(PSM2, PROVIDER))

    def test_both_families_everywhere(self):
        link("eth0", self.a, "192.0.2.1/24 2001:db8:1::1/32", self.b, "192.0.2.2/24 2001:db8::2/32")
        self.assert_works()

    def test_ipv4_only_on_container_bridges(self):
        for host in self.a, self.b:
            host.dead_end("docker0", "172.17.0.1/16")
        link("eth0", self.a, "2001:db8::1/64", self.b, "2001:db8::2/64")
        self.assert_works(ways=(PSM2, PROVIDER), options=self.launch_by("eth0"))

    def test_with_only_link_local_addresses_psm2_info_warns(self):
        link("eth0", self.a, "", self.b, "")
        self.assertIn("Only loopback is chosen", self.a.run(f"{built('PSM2_INFO')} || true"))


if __name__ == "__main__":
    unittest.main()
