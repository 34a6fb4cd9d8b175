"""A job whose MPI does not use the library is told so, once, and why."""

import unittest
from pathlib import Path

import launch
from evidence import need
from launch import BOTH_HOSTS, PSM2_RUN, UNUSED, Case, built, by_dlopen

FORTRAN = """program least
  use mpi
  integer :: error
  call MPI_Init(error)
  call MPI_Finalize(error)
end program
"""


class Telling(Case):
    def assert_told(self, reason, *command, **variables):
        output = self.output(*command, **variables)
        lines = [line for line in output.splitlines() if UNUSED in line]
        self.assertEqual(len(lines), 1, output)
        self.assertRegex(lines[0], rf"^anypsm\[\d+\]: .*{reason}")
        return output

    def assert_quiet(self, *command, **variables):
        output = self.output(*command, **variables)
        self.assertNotIn("anypsm[", output)
        return output

    def compile(self, compiler, source):
        self.output(compiler, source, "-o", "program")
        return self.home / "program"


class OpenMpi(Telling):
    @classmethod
    def setUpClass(cls):
        cls.job = PSM2_RUN, launch.mpirun(), "-n", "2"
        cls.ob1 = *cls.job, "--mca", "pml", "ob1"

    def test_a_job_and_what_it_spawns_are_told_once(self):
        self.assert_told("pml=ob1", *self.ob1, "--host", "host-a,host-b:3", built("MEET"),
                         "spawn", "host-b", "2")

    def test_a_choice_that_was_not_asked_for_is_explained(self):
        self.assert_told("preferred another PML.*--mca pml cm", *self.job, "--mca",
                         "pml_ob1_priority", "100", built("MEET"))
        self.assert_told(r"mtl=\^psm2,ofi", *self.job, "--mca", "mtl", "^psm2,ofi", built("MEET"))

    def test_fortran_and_dlopen_are_told(self):
        fortran = self.compile(need("mpifort", "libopenmpi-dev"), self.write("least.f90", FORTRAN))
        for program in [fortran], by_dlopen("libmpi.so.40"):
            self.assert_told("pml=ob1", *self.ob1, *program)

    def test_a_profiler_still_sees_its_calls(self):
        output = self.assert_told("pml=ob1", *self.ob1, "-x", f"LD_PRELOAD={built('PROFILER')}",
                                  built("MEET"))
        self.assertEqual(output.count("profiled MPI_"), 4, output)

    def test_a_job_on_the_library_is_not_told(self):
        self.assert_quiet(*self.job, *BOTH_HOSTS, *by_dlopen("libmpi.so.40"))

    def test_a_program_that_is_not_mpi_is_not_told(self):
        self.assert_quiet(*self.ob1, "true")
        self.assert_quiet(PSM2_RUN, "true", LD_PRELOAD="libmpi.so.40")


class Mpich(Telling):
    REASON = "MPICH was built for ch4:ucx.*Open MPI"

    @classmethod
    def setUpClass(cls):
        cls.mpiexec = need("mpiexec.mpich", "mpich"), "-n", "2"
        cls.compilers = need("mpicc.mpich", "libmpich-dev"), need("mpifort.mpich", "libmpich-dev")

    def test_c_is_told_in_each_form(self):
        program = self.compile(self.compilers[0], Path(__file__).with_name("meet.c"))
        for launcher in (PSM2_RUN, *self.mpiexec), (*self.mpiexec, PSM2_RUN), (PSM2_RUN,):
            self.assert_told(self.REASON, *launcher, program)

    def test_fortran_is_told(self):
        program = self.compile(self.compilers[1], self.write("least.f90", FORTRAN))
        self.assert_told(self.REASON, PSM2_RUN, *self.mpiexec, program)

    def test_dlopen_is_told_once_though_it_forks(self):
        self.assert_told(self.REASON, PSM2_RUN, *self.mpiexec,
                         *by_dlopen("libmpich.so.12", "if os.fork(): os.wait()"))

    def test_the_line_can_be_silenced(self):
        site = self.write("site", "PSM2_WARN_MPI=no\n")
        for variables in {"PSM2_WARN_MPI": "0"}, {"PSM2_CONFIG": site}:
            self.assert_quiet(PSM2_RUN, *by_dlopen("libmpich.so.12"), **variables)

    def test_with_a_key_it_ends_before_it_communicates(self):
        program = by_dlopen("libmpich.so.12", "print('it ran')")
        output = self.failure(PSM2_RUN, "--encrypt", *self.mpiexec, *program, PSM2_WARN_MPI="0")
        self.assertRegex(output, f"{self.REASON}.* It ends here")
        self.assertNotIn("it ran", output)

    def test_a_program_that_is_not_mpi_is_not_told(self):
        self.assert_quiet(PSM2_RUN, *self.mpiexec, "true")

    def test_open_mpi_keeps_the_plain_names(self):
        self.assertIn("Open MPI", self.output(launch.mpirun(), "--version"))
        self.assertIn("Open MPI", self.output("mpicc", "--showme:version"))


class OpenMpi5(Telling):
    @classmethod
    def setUpClass(cls):
        cls.mpirun = Path(launch.mpirun5())

    def test_a_build_without_the_mtl_or_the_provider_is_told(self):
        psm2_run = self.install(self.home / "prefix")
        for provider in self.home.glob("prefix/**/libanypsm-fi.so"):
            provider.unlink()
        self.assert_told("built without mtl psm2", psm2_run, self.mpirun, "-n", "2",
                         *by_dlopen(self.mpirun.parent.parent / "lib/libmpi.so.40"))


class IntelMpi(Telling):
    @classmethod
    def setUpClass(cls):
        cls.job = PSM2_RUN, launch.intel_root() / "bin/mpiexec", "-n", "2", *by_dlopen(
            "libmpi.so.12")

    def test_another_provider_is_named(self):
        self.assert_told("Intel MPI was given FI_PROVIDER=tcp", *self.job, FI_PROVIDER="tcp",
                         **launch.intel_variables())

    def test_its_own_shared_memory_is_named(self):
        self.assert_told("I_MPI_FABRICS=shm", *self.job, I_MPI_FABRICS="shm",
                         **launch.intel_variables())

    def test_a_job_on_the_library_is_not_told(self):
        self.assert_quiet(*self.job, FI_PROVIDER="psm2", **launch.intel_variables())


if __name__ == "__main__":
    unittest.main()
