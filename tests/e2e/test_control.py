"""POST /start and /stop, PTAGENT_THREADS, and Intel PT's settings."""

import json
import time

import pytest
from harness import needs_model, wait_for

PSB_PERIOD_SHIFT, TSC_BIT, CYC_BIT = 24, 1 << 10, 1 << 1


def threads_of(host):
    return {t["name"]: t for t in host.json("/status")["processes"][0]["threads"]}


def two_workers(start, public, **options):
    host = start([public / "split", "alpha", "beta"], cpu_budget="50%", **options).ready()
    wait_for(lambda: {"alpha", "beta"} <= threads_of(host).keys(), "both threads")
    return host


def now_ns(host):
    return host.json("/status")["cost"]["uptime_ns"]


def active_since(host, time_ns, kind="stack"):
    threads = host.json(f"/trace?from={time_ns}&limit=2000")["threads"]
    return {
        t["name"]
        for t in threads
        if any(s["kind"] == kind and s["time_ns"] > time_ns for s in t["samples"])
    } & {"alpha", "beta"}


def refusal(host, path, status):
    code, _, body = host.request(path, "POST")
    assert code == status, body
    return json.loads(body)


@pytest.mark.parametrize("source", ["auto", "timer"])
def test_stop_and_start_for_a_thread_and_for_the_process(start, public, source):
    host = two_workers(start, public, source=source)
    wait_for(lambda: active_since(host, 0) == {"alpha", "beta"}, "samples of both")
    alpha = threads_of(host)["alpha"]["tid"]

    host.json(f"/stop?tid={alpha}", "POST")
    mark = now_ns(host)
    wait_for(lambda: len(host.samples(f"from={mark}", "stack")) > 20, "samples")
    assert active_since(host, mark) == {"beta"}

    host.json("/stop", "POST")
    mark = now_ns(host)
    time.sleep(0.3)
    assert active_since(host, mark) == set()
    assert active_since(host, 0) == {"alpha", "beta"}

    host.json(f"/start?tid={alpha}", "POST")
    wait_for(lambda: len(host.samples(f"from={mark}", "stack")) > 20, "samples")
    assert active_since(host, mark) == {"alpha"}
    host.json("/start", "POST")
    wait_for(lambda: active_since(host, mark) == {"alpha", "beta"}, "samples of both")


@pytest.mark.parametrize("source", ["auto", "timer"])
def test_threads_are_picked_by_name(start, public, source):
    host = two_workers(start, public, source=source, threads="nobody, B*")
    wait_for(lambda: len(host.samples("", "stack")) > 20, "samples")
    assert active_since(host, 0) == {"beta"}


def test_wrong_control_requests_say_what_is_valid(start, public):
    host = two_workers(start, public, source="timer")
    assert "no thread 1" in refusal(host, "/stop?tid=1", 404)["error"]
    assert "windows, continuous" in refusal(host, "/start?mode=sometimes", 400)["remedy"]
    assert "power of two" in refusal(host, "/start?buffer=5000", 400)["remedy"]
    assert "PTAGENT_SOURCE is timer" in refusal(host, "/start?psb_period=2", 409)["error"]
    assert host.request("/stop")[0] == 405


def config_of(host, name):
    return int(wait_for(lambda: threads_of(host)[name].get("config"), "a window"), 16)


@needs_model
def test_psb_period_is_checked_against_the_cpu(start, public):
    host = two_workers(start, public, model=[], buffer="64K", memory="16M")
    alpha = threads_of(host)["alpha"]["tid"]
    for period in (0, 5):
        host.json(f"/start?psb_period={period}", "POST")
        assert config_of(host, "alpha") >> PSB_PERIOD_SHIFT == period
        host.json(f"/start?tid={alpha}&psb_period={5 - period}", "POST")
        assert config_of(host, "alpha") >> PSB_PERIOD_SHIFT == 5 - period
        assert config_of(host, "beta") >> PSB_PERIOD_SHIFT == period
        since = f"tid={alpha}&from={now_ns(host)}&limit=5"
        wait_for(lambda since=since: host.samples(since, "call"), "calls")

    before = config_of(host, "alpha")
    for target in ("", f"tid={alpha}&"):
        answer = refusal(host, f"/start?{target}psb_period=6", 400)
        assert answer["remedy"] == "valid values: 0, 1, 2, 3, 4, 5"
    assert config_of(host, "alpha") == before


@needs_model
def test_a_psb_period_that_the_cpu_lacks_leaves_the_host_unprofiled(start, public):
    host = start([public / "split", "alpha"], model=[], psb_period=9)
    assert "valid values: 0, 1, 2, 3, 4, 5" in host.process.stderr.readline()
    assert not host.is_healthy()
    assert host.finish()[::2] == (0, "")


@needs_model
def test_with_tsc_off_no_time_is_invented(start, public):
    host = two_workers(start, public, model=[], tsc="off", buffer="32K", memory="16M")
    assert not config_of(host, "alpha") & TSC_BIT
    calls = wait_for(lambda: host.samples("limit=100", "call"), "calls")
    assert all(c["tsc"] is c["time_ns"] is c["duration_ns"] is None for c in calls)
    assert "PTAGENT_TSC=on" in refusal(host, "/start?timing=fine", 400)["error"]

    host.json("/start?tsc=on&timing=fine&buffer=64K", "POST")
    assert config_of(host, "alpha") & (TSC_BIT | CYC_BIT) == TSC_BIT | CYC_BIT
    assert threads_of(host)["alpha"]["buffer"] == 65536
    wait_for(lambda: any(c["duration_ns"] for c in host.samples("limit=100", "call")), "timed calls")


@needs_model
def test_continuous_tracing_keeps_the_newest_and_stop_releases_the_pmu(start, public):
    host = two_workers(start, public, model=[], memory="16M")
    host.json("/start?mode=continuous&buffer=64K", "POST")
    mark = now_ns(host)
    assert all(t["tracing"] and t["mode"] == "continuous" for t in threads_of(host).values())
    wait_for(lambda: active_since(host, mark, "call") == {"alpha", "beta"}, "calls")
    traced = host.json("/status")["cost"]["ring_bytes"]

    host.json("/stop", "POST")
    assert not any(t["tracing"] for t in threads_of(host).values())
    assert host.json("/status")["cost"]["ring_bytes"] <= traced - 3 * 65536
    assert active_since(host, mark, "call") == {"alpha", "beta"}
    assert host.json("/status")["losses"]["decode_errors"] == 0
