"""The packaged library on the oldest x86-64 CPU, and a build with Debian's hardening flags."""
import os
import shutil
import sys
import unittest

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


if __name__ == "__main__":
    need("qemu-x86_64" if "OldestX86" in sys.argv else "dpkg-buildflags")
    unittest.main()
