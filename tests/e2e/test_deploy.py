"""The installed product, and the fleet files with their real tools."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Host, needs_perf, prometheus, run, tool, wait_for

DEPLOY = ROOT / "deploy"


def assert_profiles(command, library, **options):
    host = Host(command, library, **options)
    try:
        wait_for(lambda: any(s["function"] in ("spin", "next") for s in host.ready().samples()), "samples")
        return Path(f"/proc/{host.pid}/maps").read_text()
    finally:
        host.close()


def test_an_install_works_under_any_prefix(tmp_path, public):
    run(tool("cmake"), "--install", BUILD, "--prefix", tmp_path)
    ptagent = tmp_path / "bin/ptagent"
    assert re.fullmatch(r"ptagent \d+\.\d+\.\d+\n", run(ptagent, "--version"))
    maps = assert_profiles([ptagent, "run", "--", public / "split"], None)
    assert str(tmp_path) in maps and str(BUILD) not in maps

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as target:
        attached = subprocess.run([ptagent, "attach", "--listen", "0", str(target.pid)], capture_output=True, text=True)
    assert "http://" in attached.stdout or "ptrace" in attached.stderr, attached.stderr

    env = os.environ | {"PKG_CONFIG_PATH": str(next(tmp_path.glob("lib*/**/pkgconfig")))}
    assert Path(run(tool("pkg-config"), "--variable=preload", "ptagent", env=env).strip()).exists()
    flags = run(tool("pkg-config"), "--cflags", "ptagent", env=env).split()
    source = '#include <ptagent.h>\nint main(void) { ptagent_capture("x"); }'
    run(tool("cc"), *flags, "-Wall", "-Werror", "-xc", "-", "-o", tmp_path / "user", input=source)
    run(tmp_path / "user")

    manual = run(tool("zcat"), tmp_path / "share/man/man1/ptagent.1.gz")
    assert ".SS attach" in manual and r"\-\-cpu\-budget" in manual
    complete = f""". {tmp_path}/share/bash-completion/completions/ptagent
        COMP_WORDS=(ptagent dec) COMP_CWORD=1; _ptagent {ptagent}; echo $COMPREPLY
        COMP_WORDS=(ptagent run --cpu) COMP_CWORD=2; _ptagent {ptagent}; echo $COMPREPLY"""
    assert run(tool("bash"), "-c", complete) == "decode\n--cpu-budget\n"


def test_the_package_names_its_dependencies_and_serves_a_bare_preload(tmp_path, public):
    tool("dpkg-shlibdeps")
    run(tool("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("ptagent_*.deb")
    depends = run(tool("dpkg-deb"), "-f", package, "Depends")
    assert all(name in depends for name in ["libc6", "libipt", "libmicrohttpd", "libjansson", "libunwind"])
    run(tool("dpkg-deb"), "-x", package, tmp_path / "root")
    (library,) = tmp_path.glob("root/usr/lib/**/libptagent.so")
    assert_profiles([public / "split"], "libptagent.so", env={"LD_LIBRARY_PATH": str(library.parent)})


def test_the_bundle_brings_its_own_libraries(tmp_path, public):
    run(DEPLOY / "docker/bundle", BUILD, tmp_path)
    maps = assert_profiles([public / "split"], tmp_path / "libptagent.so")
    outside = {Path(path).name for path in re.findall(r" (/usr/lib\S+)", maps)}
    assert outside <= {"libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"}


def test_the_seccomp_addition_allows_one_call():
    profile = {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": ["read"]}]}
    changed = json.loads(run(tool("jq"), "-f", DEPLOY / "docker/allow-perf.jq", input=json.dumps(profile)))
    assert changed["syscalls"].pop() == {"names": ["perf_event_open"], "action": "SCMP_ACT_ALLOW"}
    assert changed == profile


def test_systemd_accepts_the_drop_ins_on_debians_redis(tmp_path):
    unit = Path("/lib/systemd/system/redis-server.service")
    if not unit.exists():
        pytest.skip("redis's unit is not installed")
    shutil.copy(unit, tmp_path)
    shutil.copytree(DEPLOY / "systemd", tmp_path / "redis-server.service.d")
    command = [tool("systemd-analyze"), "verify", "--man=no", tmp_path / unit.name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "ptagent" not in done.stderr, done.stderr


def test_promtool_accepts_the_configuration_and_the_rules():
    run(tool("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", DEPLOY / "prometheus/rules-test.yml")


@needs_perf
def test_every_query_of_the_dashboard_and_the_rules_finds_data(start, public, synthetic, tmp_path):
    host = start([public / "slow_calls"], watch="handle_request>10ms").ready()
    with_calls = synthetic(calls=0, functions=10)
    panels = json.loads((DEPLOY / "grafana/ptagent.json").read_text())["panels"]
    with prometheus([host, with_calls], tmp_path) as query:
        wait_for(lambda: len(query("up == 1")) == 2, "scrapes")
        host.tell("serve 100")
        for target in (target for panel in panels for target in panel["targets"]):
            text = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
            wait_for(lambda: query(text), text)
        for name in set(re.findall(r"(?<![:\w])ptagent_\w+", (DEPLOY / "prometheus/rules.yml").read_text())):
            wait_for(lambda: query(name), name)
