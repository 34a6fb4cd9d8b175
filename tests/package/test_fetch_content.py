"""Builds a project that fetches this one from a git URL, on a system without CMocka."""
import json
import re
import shutil
import unittest

from user import SOURCE, UserTest, need, run


class FetchContent(UserTest):
    def make_repository(self):
        """The sources as they are now, whether or not they have been committed."""
        def build_trees(directory, names):
            return names if "CMakeCache.txt" in names else [".git", ".mypy_cache", ".cache"]

        repository = shutil.copytree(SOURCE, self.scratch / "anypsm", symlinks=True,
                                     ignore=build_trees)
        for command in "init -b main", "add .", "commit -m Sources":
            run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command.split(),
                cwd=repository, GIT_CONFIG_GLOBAL="/dev/null")
        return repository.as_uri()

    def hide_cmocka(self):
        visible = self.scratch / "pkgconfig"
        visible.mkdir()
        for module in {"numa", "uuid"} & set(run("pkg-config", "--list-all").split()):
            directory = run("pkg-config", "--variable=pcfiledir", module).strip()
            shutil.copy(f"{directory}/{module}.pc", visible)
        return {"PKG_CONFIG_LIBDIR": visible, "PKG_CONFIG_PATH": ""}

    def test_a_program_builds_and_its_project_is_left_alone(self):
        build = self.build_project(f"-DANYPSM_URL={self.make_repository()}",
                                   "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", **self.hide_cmocka())
        self.assert_says_hello(build / "_deps/anypsm-build", build / "program")
        commit = run("git", "rev-parse", "HEAD", cwd=self.scratch / "anypsm")[:7]
        self.assertIn(f"+g{commit} (", run(build / "program", PSM2_IDENTIFY="1"))

        commands = {entry["file"]: entry["command"]
                    for entry in json.loads((build / "compile_commands.json").read_text())}
        self.assertNotRegex(commands.pop(f"{self.project}/hello.c"), "-Wshadow|_GNU_SOURCE|-std=")
        for file in commands:
            self.assertRegex(file, "/anypsm-src/(src|tools/run)/")
        cache = (build / "CMakeCache.txt").read_text()
        self.assertEqual(re.findall(r"^(?:ANYPSM|CPACK)_\w+(?=:(?!STATIC))", cache, re.M),
                         ["ANYPSM_URL"])
        self.assertIn("CMAKE_INSTALL_PREFIX:PATH=/usr/local\n", cache)
        self.assertIn("CMAKE_BUILD_TYPE:STRING=\n", cache)


if __name__ == "__main__":
    need("git")
    unittest.main()
