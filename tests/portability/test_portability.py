"""Builds for, and runs on, machines other than this one.

Aarch64 needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user, and the arm64 packages
uuid-dev and libcmocka-dev with their libraries: installed, or unpacked in ANYPSM_AARCH64_ROOT.
"""
import os
import shutil
import sys
import unittest
from pathlib import Path

from user import BUILD, CMAKE, SOURCE, UserTest, need, run

LARGEST = 1 << 20


class PingPong(UserTest):
    def assert_plays(self, *command, **variables):
        for devices in "self,shm", "self,hfi":
            with self.subTest(devices):
                table = run(*command, "--check-all", "--iterations", "4", "--max-size",
                            str(LARGEST), PSM2_DEVICES=devices, PSM2_HAL="udp", **variables)
                self.assertRegex(table, rf"(?m)^ *{LARGEST} ")

    def build(self, targets, *options, **variables):
        """With Debian's hardening flags."""
        for name in "CPPFLAGS", "CFLAGS", "LDFLAGS":
            variables[name] = run("dpkg-buildflags", "--get", name,
                                  DEB_BUILD_MAINT_OPTIONS="hardening=+all").strip()
        variables["CFLAGS"] += " " + variables["CPPFLAGS"]
        build = self.scratch / "build"
        run(CMAKE, "-S", SOURCE, "-B", build, "-DANYPSM_WERROR=ON", *options, **variables)
        run(CMAKE, "--build", build, "--parallel", "2", "--target", *targets)
        return build


class OldestX86(PingPong):
    def test_the_packaged_library(self):
        run(os.environ["TEST_CPACK"], "-G", "TGZ", "-B", self.scratch / "out", cwd=BUILD)
        shutil.unpack_archive(*self.scratch.glob("out/*.tar.gz"), self.scratch / "unpacked")
        [library] = self.scratch.glob("unpacked/**/libpsm2.so.2")
        qemu = "qemu-x86_64", "-cpu", "qemu64", "-E", f"LD_LIBRARY_PATH={library.parent}"
        self.assert_loads_from(library.parent, *qemu, BUILD / "examples/hello")
        self.assert_plays(*qemu, BUILD / "examples/pingpong")


class Hardening(PingPong):
    def test_it_builds_without_warnings_and_works(self):
        build = self.build(["all"], "-DANYPSM_TESTS=OFF")
        elf = run("readelf", "--wide", "--dynamic", "--dyn-syms", *build.glob("lib*/libpsm2.so.2"))
        for sign in "BIND_NOW", "__stack_chk_fail", "printf_chk":
            self.assertIn(sign, elf)
        self.assert_plays(build / "examples/pingpong")


class Aarch64(PingPong):
    root = Path(os.environ.get("ANYPSM_AARCH64_ROOT", "/"))
    libraries = root / "usr/lib/aarch64-linux-gnu"

    def test_the_unit_tests_and_a_pingpong(self):
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E",
                f"LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:{self.libraries}"]
        build = self.build(["unit-tests", "pingpong", "man"], "-DCMAKE_SYSTEM_NAME=Linux",
                           "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
                           "-DCMAKE_CROSSCOMPILING_EMULATOR=" + ";".join(qemu),
                           CC="aarch64-linux-gnu-gcc", PKG_CONFIG_SYSROOT_DIR=self.root,
                           PKG_CONFIG_LIBDIR=self.libraries / "pkgconfig")
        print(run(Path(CMAKE).with_name("ctest"), "--output-on-failure", "--no-tests=error", "-R",
                  "^unit-", cwd=build))
        self.assert_plays(*qemu, build / "examples/pingpong")
        self.assertTrue((build / "share/man/man1/psm2-run.1").exists())


if __name__ == "__main__":
    need("qemu-x86_64" if "OldestX86" in sys.argv else "dpkg-buildflags")
    if "Aarch64" in sys.argv:
        need("aarch64-linux-gnu-gcc", "qemu-aarch64")
        if not all((Aarch64.libraries / name).exists() for name in ("libuuid.so", "libcmocka.so")):
            print("Skipped: uuid-dev:arm64 and libcmocka-dev:arm64 are not installed")
            sys.exit(77)
    unittest.main()
