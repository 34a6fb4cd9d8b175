"""Makes a package of this build, unpacks it somewhere else, and uses it."""
import json
import os
import re
import shlex
import shutil
import sys
import unittest

from user import BUILD, CMAKE, SOURCE, UserTest, need, run

LIBDIR = os.environ["TEST_LIBDIR"]
HAS_PROVIDER = os.environ["TEST_HAS_PROVIDER"] == "1"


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

    def test_psm2_info_tells_whether_the_provider_is_there(self):
        provider = self.prefix / LIBDIR / "libfabric/libanypsm-fi.so"
        report = json.loads(run(self.prefix / "bin/psm2-info", "--json"))
        self.assertEqual(provider.exists(), HAS_PROVIDER)
        self.assertEqual([item["path"] for item in report["libfabric_providers"]],
                         [str(provider)] * HAS_PROVIDER)

    @unittest.skipUnless(HAS_PROVIDER and shutil.which("fi_info"), "needs libfabric and fi_info")
    def test_libfabric_loads_the_provider(self):
        self.assertIn("provider: anypsm\n", run(
            "fi_info", FI_PROVIDER="anypsm", FI_PROVIDER_PATH=self.prefix / LIBDIR / "libfabric"))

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

    def test_it_only_suggests_libfabric(self):
        self.assertNotIn("fabric", run("dpkg-deb", "--field", self.package, "Depends"))
        self.assertEqual(run("dpkg-deb", "--field", self.package, "Suggests").split(),
                         ["libfabric1"] * HAS_PROVIDER)


class Rpm(Unpacked, UserTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pack("RPM", "*.rpm")
        root = cls.scratch / "root"
        root.mkdir()
        run(CMAKE, "-E", "tar", "xf", cls.package, cwd=root)
        cls.prefix = root / "opt/anypsm"

    def query(self, *options):
        return run("rpm", "--dbpath", self.scratch / "rpmdb", "--query", "--package", *options,
                   self.package).splitlines()

    def test_it_changes_nothing_outside_its_own_directory(self):
        files = self.query("--list")
        self.assertIn(f"/opt/anypsm/{LIBDIR}/libpsm2.so.2", files)
        self.assertEqual([file for file in files if not f"{file}/".startswith("/opt/anypsm/")], [])
        self.assertEqual(self.query("--scripts"), [])

    def test_it_needs_only_the_libraries_that_it_links_to(self):
        needs = {line.split("(")[0] for line in self.query("--requires")}
        linked = set()
        for file in [*self.prefix.glob("bin/*"), *self.prefix.rglob("*.so*")]:
            linked.update(re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", file)))
        self.assertIn("libuuid.so.1", needs)
        self.assertEqual(needs - {"rpmlib", "rtld"}, linked - {"libpsm2.so.2", "libfabric.so.1"})

    def test_it_neither_stands_in_for_nor_displaces_another_libpsm2(self):
        self.assertEqual({re.split(r"[ (]", line)[0] for line in self.query("--provides")},
                         {"anypsm"})
        self.assertEqual(self.query("--conflicts") + self.query("--obsoletes"), [])


if __name__ == "__main__":
    if "Deb" in sys.argv:
        need("dpkg-deb", "dpkg-shlibdeps", "file")
    if "Rpm" in sys.argv:
        need("rpm", "rpmbuild")
    unittest.main()
