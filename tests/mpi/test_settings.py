"""What psm2-run brings to the ranks on each host: the settings, its defaults, and itself."""

import json
import sys
import unittest
from pathlib import Path

import launch
from launch import BOTH_HOSTS, PSM2_RUN, Case

SHOW = sys.executable, "-c", """import json, os
own = {name: value for name, value in os.environ.items()
       if name.startswith(("PSM2_", "HFI_", "FI_"))}
json.dump(own, open(os.uname().nodename, "w"))"""
ON_LOSS = "PSM2_ON_PEER_LOST"


class Carrying(Case):
    def seen(self, *launcher, **variables):
        """The settings of a rank on each host."""
        self.output(*launcher, *SHOW, **variables)
        return [json.loads((self.home / host).read_text()) for host in ("host-a", "host-b")]

    def values(self, name, *launcher, **variables):
        return [settings.get(name) for settings in self.seen(*launcher, **variables)]

    def assert_carried(self, *launcher, odd="a=b", **variables):
        mark = self.home / "executed"
        settings = {"PSM2_UDP_IFACE": f"a  b;'c' \"d\" \\ * %41 é\n$(touch {mark}) `touch {mark}`",
                    "PSM2_CLOSE_TIMEOUT": f'"; touch {mark}; "', "PSM2_MTU": "", "HFI_SL": odd,
                    "FI_PROVIDER": "^a,b", "FI_ANYPSM_MTU": "1"}
        for seen in self.seen(*launcher, **settings, **variables):
            self.assertEqual({name: seen.get(name) for name in settings}, settings)
        self.assertFalse(mark.exists())


class OpenMpi5(Carrying):
    @classmethod
    def setUpClass(cls):
        cls.mpirun = launch.mpirun5(), *BOTH_HOSTS, "--map-by", "node", "-n", "2"

    def test_values_arrive_as_they_are(self):
        self.assert_carried(PSM2_RUN, *self.mpirun)

    def test_the_users_export_wins(self):
        for seen in self.seen(PSM2_RUN, *self.mpirun, "-x", "PSM2_MTU=2", "-x", "HFI_SL",
                              PSM2_MTU="1", HFI_SL="3", PSM2_TID="4"):
            self.assertEqual((seen["PSM2_MTU"], seen["HFI_SL"], seen["PSM2_TID"]), ("2", "3", "4"))

    def test_a_wrapper_has_the_last_word(self):
        wrapper = "sh", "-c", 'unset HFI_SL; PSM2_MTU=$(hostname) exec "$@"', "sh", PSM2_RUN
        seen = self.seen(PSM2_RUN, *self.mpirun, *wrapper, PSM2_MTU="1", HFI_SL="3")
        self.assertEqual([(each["PSM2_MTU"], each.get("HFI_SL")) for each in seen],
                         [("host-a", None), ("host-b", None)])

    def test_an_enclosing_psm2_run_leaves_nothing_stale(self):
        self.assertEqual(self.values("HFI_SL", PSM2_RUN, "env", "-u", "HFI_SL", PSM2_RUN,
                                     *self.mpirun, HFI_SL="3"), [None, None])

    def test_no_command_line_shows_a_value(self):
        listing = self.output(PSM2_RUN, *self.mpirun, "sh", "-c", "cat /proc/[0-9]*/cmdline; :",
                              PSM2_JOB_KEY="secret")
        self.assertIn("psm2-run", listing)
        for form in "JOB_KEY", "secret", b"secret".hex():
            self.assertNotIn(form, listing)

    def test_ranks_abort_on_a_lost_peer(self):
        for launcher in (PSM2_RUN, *self.mpirun), (*self.mpirun, PSM2_RUN):
            self.assertEqual(self.values(ON_LOSS, *launcher), ["abort"] * 2)

    def test_unless_the_user_or_the_site_has_chosen(self):
        self.assertEqual(self.values(ON_LOSS, PSM2_RUN, *self.mpirun, **{ON_LOSS: "continue"}),
                         ["continue"] * 2)
        site = self.write("site", f"{ON_LOSS}=continue\n")
        self.assertEqual(self.values(ON_LOSS, PSM2_RUN, *self.mpirun, PSM2_CONFIG=site), [None] * 2)

    def test_a_missing_installation_fails_the_job(self):
        for name, hosts in ("plain", "host-b"), ("both", "host-a,host-b"), ("a=b", "host-b"):
            program = self.install(Path("/run") / self.home.name / name)  # host-a's own /run
            output = self.failure(program, self.mpirun[0], "--host", hosts, "--map-by", "node",
                                  "true")
            self.assertRegex(output, f"{program}.*No such file")


class OpenMpi(OpenMpi5):
    @classmethod
    def setUpClass(cls):
        cls.mpirun = launch.mpirun(), *BOTH_HOSTS, "-n", "2"

    def test_values_arrive_beside_the_users_fork_agent(self):
        self.assert_carried(PSM2_RUN, *self.mpirun, odd="-x", OMPI_MCA_orte_fork_agent="env")

    def test_other_ways_to_export_still_work(self):
        for option in (("--mca", "mca_base_env_list", "HFI_SL=2"),
                       ("--tune", self.write("tune", "-x HFI_SL=2\n"))):
            for seen in self.seen(PSM2_RUN, *self.mpirun, *option, PSM2_MTU="1"):
                self.assertEqual((seen["PSM2_MTU"], seen["HFI_SL"]), ("1", "2"))

    def test_a_missing_library_is_named_with_its_host(self):
        program = self.install(self.home / "prefix")
        self.output("on-host", "host-b", f"mount -t tmpfs none {self.home}/prefix/lib*")
        output = self.failure(program, *self.mpirun, "true")
        self.assertRegex(output, f"incomplete installation on host-b: {self.home}/prefix/lib")

    def test_only_an_mpi_gets_the_defaults(self):
        self.assertNotRegex(self.output(PSM2_RUN, "env", SLURM_PROCID="0"), "(?m)^PSM2_")
        self.assertIn("will abort", self.output(PSM2_RUN, launch.built("MEET")))


class IntelMpi(Carrying):
    @classmethod
    def setUpClass(cls):
        cls.mpiexec = (launch.intel_root() / "bin/mpiexec", "-launcher", "rsh", "-launcher-exec",
                       "on-host", "-hosts", "host-a,host-b", "-n", "2", "-ppn", "1")

    def test_values_arrive_as_they_are(self):
        self.assert_carried(PSM2_RUN, *self.mpiexec, **launch.intel_variables())

    def test_ranks_abort_on_a_lost_peer_unless_the_site_has_chosen(self):
        program = launch.by_dlopen("libmpi.so.12", f"os.system('printenv {ON_LOSS}')")
        site = self.write("site", f"{ON_LOSS}=continue\n")
        for variables, expected in ({}, ["abort"] * 2), ({"PSM2_CONFIG": site}, []):
            output = self.output(PSM2_RUN, *self.mpiexec, *program, FI_PROVIDER="psm2",
                                 **launch.intel_variables(), **variables)
            self.assertEqual(output.split(), expected)


if __name__ == "__main__":
    unittest.main()
