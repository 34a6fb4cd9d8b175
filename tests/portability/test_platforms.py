"""Builds everything for another C library or CPU, and runs the unit tests and the API suite."""
import os
import re
import sys
import unittest
from pathlib import Path

import toolchains
from user import SOURCE, UserTest, run

JOBS = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or "2"


class Build:
    """A subclass names the function that sets up its toolchain."""

    def configure(self, *options):
        run(self.toolchain.cmake, "-S", SOURCE, "-B", self.build, *self.toolchain.options, *options,
            **self.toolchain.variables)

    def make(self, *targets):
        run(self.toolchain.cmake, "--build", self.build, "--parallel", JOBS, "--target", *targets)

    def build_all(self, *options):
        self.build = self.scratch / "build"
        self.configure("-DANYPSM_WERROR=ON", "-DANYPSM_TESTS=OFF", "-DCMAKE_INSTALL_LIBDIR=lib",
                       "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON", *options)
        self.make("all")
        for page in "man1/psm2-run.1", "man1/psm2-model.1", "man3/psm2_init.3":
            self.assertTrue((self.build / "share/man" / page).exists(), page)
        # The host's libfabric is for another platform.
        self.assertFalse((self.build / "lib/libfabric").exists())


class Platform(Build):
    shm_options = []

    def assert_runs_on_its_own_libc(self, program):
        loader = re.search(r"interpreter: (.*)\]", run("readelf", "--segments", program))[1]
        if self.toolchain.emulator:
            loader = self.toolchain.libc.parent / Path(loader).name
        self.assertEqual(Path(loader).resolve().parent, self.toolchain.libc.resolve().parent)
        libc = re.search(r"libc\.so\S* => (\S+)",
                         run(*self.toolchain.emulator, loader, "--list", program))[1]
        self.assertTrue(self.toolchain.libc.samefile(libc), libc)

    def run_api_suite(self, *options, wrapper=(), **variables):
        suite = self.build / "tests/bin/api-suite"
        print(run(*wrapper, *self.toolchain.emulator, suite, *options, **variables))

    def test_it_builds_and_works(self):
        self.build_all()
        self.configure("-DANYPSM_TESTS=ON")
        self.make("api-suite", "unit-tests")
        self.assert_runs_on_its_own_libc(self.build / "tests/bin/api-suite")
        with self.subTest("unit"):
            print(run(self.toolchain.cmake.with_name("ctest"), "--output-on-failure",
                      "--no-tests=error", "-R", "^unit-", cwd=self.build))
        with self.subTest("self"):
            self.run_api_suite("--self", PSM2_DEVICES="self")
        with self.subTest("shm"):
            self.run_api_suite(*self.shm_options, PSM2_DEVICES="self,shm")
        with self.subTest("udp"):
            self.run_api_suite(PSM2_DEVICES="self,hfi", PSM2_HAL="udp")
        if not self.toolchain.emulator:
            self.check_preloaded_libraries()

    def check_preloaded_libraries(self):
        with self.subTest("psm2-run"):
            self.assertIn("Hello from PSM2",
                          run(self.build / "bin/psm2-run", self.build / "examples/hello"))
        with self.subTest("model"):
            model = SOURCE / "tests/gen1/on-model", self.build / "bin/psm2-model"
            self.run_api_suite("--data", wrapper=[*model, "sdma_packets>0", "tid_packets>0", "--"],
                               PSM2_DEVICES="self,hfi", PSM2_HAL="gen1")


class Rhel8Build(Build, UserTest):
    set_up = toolchains.rhel8

    def test_it_compiles(self):
        self.build_all("-DCMAKE_BUILD_TYPE=Debug")


class Rhel8(Platform, UserTest):
    set_up = toolchains.rhel8


class Musl(Platform, UserTest):
    set_up = toolchains.musl


class Aarch64(Platform, UserTest):
    set_up = toolchains.aarch64
    # QEMU has no robust futexes, by which shared memory learns of a death.
    shm_options = ["--skip", "peer_dies_*"]


if __name__ == "__main__":
    platform = globals()[sys.argv[1]]
    platform.toolchain = platform.set_up()
    unittest.main()
