"""The fleet files, with their real tools."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, needs_perf, prometheus, run, tool, wait_for

DEPLOY = ROOT / "deploy"


def test_the_seccomp_addition_allows_one_call():
    def profile(*rules):
        return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": n, "action": a} for n, a in rules]}

    allow, deny, call = "SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO", "perf_event_open"
    before = profile((["read"], allow), (["bpf", call], deny), ([call], deny))
    after = json.loads(run(tool("jq"), "-f", DEPLOY / "docker/allow-perf.jq", input=json.dumps(before)))
    assert after == profile((["read"], allow), (["bpf"], deny), ([call], allow))


@pytest.fixture
def unit():
    path = Path("/lib/systemd/system/redis-server.service")
    return path if path.exists() else pytest.skip("redis's unit is not installed")


def calls_named(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"^ +([@\w-]+)$", run(tool("systemd-analyze"), "syscall-filter", name), re.M)
    return set().union(*map(calls_named, members))


def calls_allowed_by(*files):
    allowed = set()
    for line in re.findall(r"^SystemCallFilter=(.*)", "".join(file.read_text() for file in files), re.M):
        calls = set().union(*map(calls_named, line.lstrip("~").split()))
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    return allowed


@pytest.mark.parametrize(
    "drop_in, source", [("ptagent.conf", "timer"), pytest.param("ptagent-hardened.conf", "perf", marks=needs_perf)]
)
def test_the_agent_works_under_the_filter_of_debians_redis(start, public, unit, drop_in, source):
    allowed = ",".join(calls_allowed_by(unit, DEPLOY / "systemd" / drop_in))
    command = [sys.executable, ROOT / "tests/e2e/allowing.py", allowed]
    command += ["env", f"LD_PRELOAD={public}/libptagent.so", public / "split"]
    host = start(command, env={"LD_PRELOAD": ""}, source=source if source == "perf" else None).ready()
    wait_for(lambda: any("major" in sample["stack"] for sample in host.samples(kind="stack")), "stacks")
    assert host.json("/status")["source"] == source


def test_systemd_accepts_the_drop_ins_on_debians_redis(unit, tmp_path):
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
