"""The product as it is installed, with the checkout and the build tree out of sight."""

import os
import re
import shutil
from pathlib import Path

import pytest
from alone import run_alone
from harness import BUILD, PATIENCE, PROGRAMS, ROOT, run, tool

HIDE_THE_SOURCES = f"""
    export PATH=/usr/bin:/usr/sbin
    mount -t tmpfs tmpfs '{BUILD}'
    mount -t tmpfs tmpfs '{ROOT}'
    is_named() {{ curl localhost:7426/functions >functions && grep -qw parse functions; }}
"""

USE_EVERYTHING = """
    ptagent --version
    ptagent run -o run.folded -- ./server 30
    test -s run.folded

    ./server &
    await_sleep $! server
    ptagent doctor --pid $! --no-self-test
    ptagent attach $!
    patiently is_named
    ptagent detach $!
    kill $!

    echo 'int main(void) { ptagent_capture("x"); }' |
        cc $(pkg-config --cflags ptagent) -include ptagent.h -Wall -Werror -xc - -o user
    LD_PRELOAD=$(pkg-config --variable=preload ptagent) PTAGENT_OUTPUT=user.json ./user
    test -s user.json

    man --warnings ptagent 2>warnings
    test ! -s warnings
    . "$prefix/share/bash-completion/completions/ptagent"
    COMP_WORDS=(ptagent dec) COMP_CWORD=1; _ptagent ptagent; echo "completes $COMPREPLY"
    COMP_WORDS=(ptagent run --cpu) COMP_CWORD=2; _ptagent ptagent; echo "completes $COMPREPLY"
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copy(PROGRAMS / "example_server", tmp_path / "server")
    return tmp_path


def assert_everything_works(set_up, folder):
    tool("man")
    output = run_alone(HIDE_THE_SOURCES + set_up + USE_EVERYTHING, folder)
    assert re.search(r"^ptagent \d+\.\d+\.\d+$", output, re.M)
    assert "SYNOPSIS" in output and "--min-duration" in output
    assert output.endswith("completes decode\ncompletes --cpu-budget\n")


def build_package_from_git(folder):
    """As deployment.md does it; the clone and its build tree are gone afterwards."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    tool("dpkg-shlibdeps")
    clone = folder / "clone"
    run(tool("git"), "clone", "--depth=1", f"file://{ROOT}", clone)
    run("cmake", "-B", "build", "-DCMAKE_INSTALL_PREFIX=/usr", cwd=clone)
    build = ["cmake", "--build", "build", "--target", "package", "-j", len(os.sched_getaffinity(0))]
    run(*build, cwd=clone, timeout=20 * PATIENCE)
    (package,) = clone.glob("build/ptagent_*.deb")
    package = package.rename(folder / package.name)
    shutil.rmtree(clone)
    return package


def test_an_install_works_under_any_prefix(folder):
    run(tool("cmake"), "--install", BUILD, "--prefix", folder / "prefix")
    set_up = f"""prefix=$PWD/prefix
        export PATH=$prefix/bin:$PATH MANPATH=$prefix/share/man
        export PKG_CONFIG_PATH={next(folder.glob("prefix/lib*/**/pkgconfig"))}"""
    assert_everything_works(set_up, folder)


def test_a_package_built_from_a_git_url_serves_a_bare_preload(folder):
    package = build_package_from_git(folder)
    run("dpkg-deb", "-x", package, folder / "root")

    depends = set(re.findall(r"(?:^|, )([^ ,]+)", run("dpkg-deb", "-f", package, "Depends").strip()))
    programs = [*folder.glob("root/usr/lib/**/*.so"), folder / "root/usr/bin/ptagent"]
    needed = set(re.findall(r"NEEDED +(\S+)", run(tool("objdump"), "-p", *programs)))
    provided = {Path(path).name for path in run("dpkg", "-L", *depends).splitlines()}
    assert len(needed) > 8 and needed <= provided

    set_up = """prefix=/usr
        mount -t overlay -o lowerdir=root/usr:/usr overlay /usr
        LD_PRELOAD=libptagent.so ./server &
        patiently is_named
        kill $!; wait
        ptagent doctor --source timer"""
    assert_everything_works(set_up, folder)


def test_the_bundle_brings_its_own_libraries(folder):
    run(ROOT / "deploy/docker/bundle", BUILD, folder / "bundle")
    script = "LD_PRELOAD=$PWD/bundle/libptagent.so ./server & patiently is_named; cat /proc/$!/maps"
    maps = run_alone(HIDE_THE_SOURCES + script, folder)
    outside = {Path(path).name for path in re.findall(r" (/usr/lib\S+)", maps)}
    glibc = {Path(path).name for path in run(tool("dpkg"), "-L", "libc6:amd64").splitlines()}
    assert "libc.so.6" in outside and outside <= glibc
    assert not glibc & {path.name for path in (folder / "bundle").iterdir()}
