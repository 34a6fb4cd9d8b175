"""Makes a package of this build, unpacks it somewhere else, and uses it."""
import os
import shlex
import shutil
import sys
import unittest

from user import BUILD, SOURCE, UserTest, need, run

LIBDIR = os.environ["TEST_LIBDIR"]


class Unpacked:
    @classmethod
    def pack(cls, generator, pattern):
        run(os.environ["TEST_CPACK"], "-G", generator, "-B", cls.scratch / "out", cwd=BUILD)
        [cls.package] = (cls.scratch / "out").glob(pattern)

    def test_a_program_builds_by_pkg_config(self):
        flags = run("pkg-config", "--cflags", "--libs", "libpsm2",
                    PKG_CONFIG_PATH=self.prefix / LIBDIR / "pkgconfig")
        run(os.environ["CC"], "hello.c", "-MD", "-MF", "used", "-o", "program", *shlex.split(flags),
            cwd=self.project)
        self.assertRegex((self.project / "used").read_text(), rf"{self.prefix}\S*/psm2_mq\.h")
        self.assert_says_hello(self.prefix, self.project / "program")

    def test_a_program_builds_by_cmake(self):
        build = self.build_project(f"-DCMAKE_PREFIX_PATH={self.prefix}",
                                   "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        self.assertIn(f"{self.prefix}/include", (build / "compile_commands.json").read_text())
        self.assert_says_hello(self.prefix, build / "program")

    def test_every_tool_runs_on_the_library_beside_it(self):
        for built in (BUILD / "bin").iterdir():
            tool = self.prefix / "bin" / built.name
            self.assertIn("Usage:", run(tool, "--help"))
            if "[libpsm2.so.2]" in run("readelf", "--dynamic", tool):
                self.assert_loads_from(self.prefix, tool, "--help")

    def test_the_model_finds_its_shim(self):
        self.assertIn("hfi1_0", run(self.prefix / "bin/psm2-model", "--", "ls",
                                    "/sys/class/infiniband"))

    def test_the_manual_is_there(self):
        def pages(prefix):
            return sorted(page.name for page in prefix.glob("share/man/*/*"))

        self.assertIn("psm2_init.3", pages(self.prefix))
        self.assertEqual(pages(self.prefix), pages(BUILD))

    def test_nothing_refers_to_where_it_was_built(self):
        for file in self.prefix.rglob("*"):
            if file.is_symlink():
                self.assertIn(self.prefix, file.resolve(strict=True).parents)
            elif file.is_file():
                self.assertFalse(bytes(BUILD) + b"/" in file.read_bytes(), file)
                self.assertFalse(bytes(SOURCE) + b"/include" in file.read_bytes(), file)


class Tarball(Unpacked, UserTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pack("TGZ", "*.tar.gz")
        shutil.unpack_archive(cls.package, cls.scratch / "unpacked")
        [top] = (cls.scratch / "unpacked").iterdir()
        cls.prefix = top.rename(cls.scratch / "moved")


class Deb(Unpacked, UserTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pack("DEB", "*.deb")
        cls.root = cls.scratch / "root"
        run("dpkg-deb", "--raw-extract", cls.package, cls.root)
        cls.prefix = cls.root / "opt/anypsm"

    def test_it_changes_nothing_outside_its_own_directory(self):
        self.assertEqual(set(os.listdir(self.root)), {"DEBIAN", "opt"})
        self.assertEqual(os.listdir(self.root / "opt"), ["anypsm"])
        self.assertEqual(set(os.listdir(self.root / "DEBIAN")), {"control", "md5sums"})

    def test_it_neither_needs_nor_displaces_another_libpsm2(self):
        relations = run("dpkg-deb", "--field", self.package, "Depends", "Conflicts", "Breaks",
                        "Provides", "Replaces")
        self.assertIn("libuuid1", relations)
        self.assertNotIn("psm2", relations)


if __name__ == "__main__":
    if "Deb" in sys.argv:
        need("dpkg-deb", "dpkg-shlibdeps", "file")
    unittest.main()
