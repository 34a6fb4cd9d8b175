"""Sets up the compilers and libraries of other platforms, in the build directory.

Each function returns a Toolchain, or ends the test as skipped.
"""
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from user import BUILD, CMAKE, need, run, skip

HOME = BUILD / "tests/portability/toolchains"


@dataclass
class Toolchain:
    options: list
    variables: dict
    cmake: Path = Path(CMAKE)
    emulator: list = field(default_factory=list)
    libc: Path = None  # what the programs must load


def fetch(name, install):
    """A directory that install() fills, unless an earlier run has."""
    root = HOME / name
    if not (root / "complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        HOME.mkdir(parents=True, exist_ok=True)
        try:
            install(root)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            print(error)
            skip(f"the packages for {name} cannot be had")
        (root / "complete").touch()
    return root


def link(directory, *targets):
    directory.mkdir(parents=True, exist_ok=True)
    for target in targets:
        (directory / target.name).unlink(missing_ok=True)
        (directory / target.name).symlink_to(target)


def rhel8():
    """The versions that RHEL 8 has, from conda-forge, and the oldest CMake that is supported."""
    def install(root):
        need("micromamba")
        run("micromamba", "create", "--yes", "--prefix", root, "--override-channels",
            "--channel", "conda-forge", "gcc_linux-64=8", "sysroot_linux-64=2.28", "cmake=3.18",
            "python=3.6", "libuuid", "libnuma", "cmocka")

    root = fetch("rhel8", install)
    glibc = root / "x86_64-conda-linux-gnu/sysroot/lib64"
    return Toolchain(
        [f"-DPython3_EXECUTABLE={root}/bin/python3.6"],
        dict(CC=root / "bin/x86_64-conda-linux-gnu-gcc", PKG_CONFIG_LIBDIR=root / "lib/pkgconfig",
             LDFLAGS=f"-Wl,--dynamic-linker={glibc}/ld-linux-x86-64.so.2,-rpath,{glibc},"
                     f"-rpath,{root}/lib,-rpath-link,{root}/lib"),
        cmake=root / "bin/cmake", libc=glibc / "libc.so.6")


def musl():
    """Debian has only the C library for musl, so the others are borrowed: see fortify.c."""
    need("musl-gcc")
    root, headers = HOME / "musl", Path("/usr/include")
    link(root / "include", headers / "x86_64-linux-gnu/asm",
         *(headers / name for name in ("asm-generic", "linux", "rdma", "uuid/uuid.h", "numa.h",
                                       "cmocka.h")))
    for name in "uuid", "numa", "cmocka":
        link(root / "lib", *Path("/usr/lib/x86_64-linux-gnu").glob(f"lib{name}.so*"))
        (root / f"{name}.pc").write_text(
            f"Name: {name}\nDescription: {name}\nVersion: 1\nLibs: -L{root}/lib -l{name}\n")
    run("musl-gcc", "-shared", "-fPIC", Path(__file__).with_name("fortify.c"),
        "-o", root / "lib/ld-linux-x86-64.so.2")
    return Toolchain(
        [], dict(CC="musl-gcc", PKG_CONFIG_LIBDIR=root, CFLAGS=f"-isystem {root}/include",
                 LDFLAGS=f"-Wl,--allow-shlib-undefined,-rpath,{root}/lib"),
        libc=Path("/lib/ld-musl-x86_64.so.1"))


def aarch64():
    """Debian's arm64 libraries are unpacked, so that the system need not take on that arch."""
    def install(root):
        (root / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64",
               f"-oDir::State::Lists={root}/lists", f"-oDir::Cache={root}",
               "-oDir::State::Status=/dev/null"]
        subprocess.run([*apt, "update"], timeout=300)  # a source that fails may not matter
        run(*apt, "download", "libuuid1", "uuid-dev", "libcmocka0", "libcmocka-dev", cwd=root)
        for package in root.glob("*.deb"):
            run("dpkg-deb", "--extract", package, root)
        shutil.rmtree(root / "lists")

    need("aarch64-linux-gnu-gcc", "qemu-aarch64", "apt-get")
    root = Path(os.environ.get("ANYPSM_AARCH64_ROOT") or fetch("aarch64", install))
    libraries = root / "usr/lib/aarch64-linux-gnu"
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu",
            "-E", f"LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:{libraries}"]
    return Toolchain(
        ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
         "-DCMAKE_CROSSCOMPILING_EMULATOR=" + ";".join(qemu)],
        dict(CC="aarch64-linux-gnu-gcc", PKG_CONFIG_SYSROOT_DIR=root,
             PKG_CONFIG_LIBDIR=libraries / "pkgconfig"),
        emulator=qemu, libc=Path("/usr/aarch64-linux-gnu/lib/libc.so.6"))
