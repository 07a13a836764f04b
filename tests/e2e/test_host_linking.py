"""Hosts with libraries, allocators and locales of their own."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, Host, tool, wait_for
from host_cases import ask_everything, every_source, native_sources, same


@every_source
@pytest.mark.parametrize(
    "case", ["has_names_of_its_own", "throws_on_many_threads", "has_a_thread_of_least_size"]
)
def test_nothing_changes_for_a_host_that(same, case, source):
    same(case, source, {"ask_everything": ask_everything})


@every_source
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
@pytest.mark.parametrize("case", ["works_in_a_forked_child", "forks_while_the_agent_loads"])
def test_another_allocator_works(same, case, allocator, source):
    path = Path("/usr/lib/x86_64-linux-gnu", allocator)
    if not path.exists():
        pytest.skip(f"{allocator} is not installed")

    def has_it(run):
        assert allocator in Path(f"/proc/{run.host.pid}/maps").read_text()

    same(case, source, {"work_after": has_it}, preload=str(path))


@native_sources("Valgrind holds the addresses that AddressSanitizer needs for its shadow memory")
def test_address_sanitizer_works_when_it_is_preloaded_first(public, source):
    libraries = subprocess.check_output(["ldd", public / "host_asan"], text=True)
    runtime = re.search(r"=> (\S*asan\S*)", libraries)
    library = f"{runtime[1] if runtime else ''} {public}/libptagent.so"
    with contextlib.closing(Host([public / "host_asan"], library, source=source)) as host:
        wait_for(host.ready().samples, "a sample")
        assert host.finish() == (0, "", "")


def test_the_agent_steps_aside_for_a_malloc_without_locks(start, public, tmp_path):
    host = start([public / "host_own_malloc"], log=tmp_path / "log", output=tmp_path / "trace")
    assert host.finish() == (0, "", "")
    assert "own malloc" in (tmp_path / "log").read_text()


def test_two_copies_of_the_stub_make_one_agent(public, tmp_path):
    copy = shutil.copy(public / "libptagent.so", tmp_path)
    with contextlib.closing(Host(["cat"], f"{public}/libptagent.so {copy}")) as host:
        tasks = Path(f"/proc/{host.ready().pid}/task").iterdir()
        assert [(task / "comm").read_text() for task in tasks].count("ptagent\n") == 1
        assert host.finish() == (0, "", "")


def test_the_core_is_found_when_installed_and_missed_aloud_otherwise(public, tmp_path):
    library = shutil.copy(public / "libptagent.so", tmp_path)
    with contextlib.closing(Host(["cat"], library)) as host:
        assert "libptagent-core.so" in host.process.stderr.readline()
        assert host.finish() == (0, "", "")
    (tmp_path / "ptagent").mkdir()
    shutil.copy(public / "libptagent-core.so", tmp_path / "ptagent")
    with contextlib.closing(Host(["cat"], "./libptagent.so", cwd=tmp_path)) as host:
        assert host.ready().finish() == (0, "", "")


@every_source
def test_numbers_keep_their_points_in_a_comma_locale(same, source, public):
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("the locales package is not installed")
    if not (public / "de_DE").exists():
        subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", public / "de_DE"], check=True)

    def read_numbers(run):
        assert any(value % 1 for value in run.host.metrics().values())
        assert run.host.json("/status")["processes"]

    env = {"LOCPATH": str(public)}
    assert "1,5 de_DE" in same("writes_commas", source, {"read_numbers": read_numbers}, env)


def test_the_stub_needs_only_libc_and_exports_only_its_own_and_libcs_names():
    def names(library):
        listing = subprocess.check_output([tool("nm"), "-D", "--defined-only", library], text=True)
        return {line.split()[-1].split("@")[0] for line in listing.splitlines()}

    libraries = subprocess.check_output(["ldd", BUILD / "libptagent.so"], text=True)
    (libc,) = re.findall(r"=> (\S+)", libraries)
    assert "libc.so" in libc
    assert all(n.startswith("ptagent_") for n in names(BUILD / "libptagent.so") - names(libc))
