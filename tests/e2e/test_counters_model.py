"""Hardware counters and top-down on the device model, whose ratios are known. Not on hardware."""

import os

import pytest
from counting import ask, counters_of, order, process, reasons, self_count, thread
from harness import BUILD, PROGRAMS, PTMODEL, needs_model, wait_for

pytestmark = needs_model

HARDWARE, INSTRUCTIONS, BRANCHES = 0, 1, 4
BIG_CORE = {"retiring": 0.4, "bad_speculation": 0.1, "frontend_bound": 0.2, "backend_bound": 0.3}
ATOM = {"retiring": 0.3, "bad_speculation": 0.1, "frontend_bound": 0.24, "backend_bound": 0.36}
LEVEL2 = {
    "heavy_operations": 0.1,
    "light_operations": 0.3,
    "branch_mispredicts": 0.08,
    "machine_clears": 0.02,
    "fetch_latency": 0.15,
    "fetch_bandwidth": 0.05,
    "memory_bound": 0.2,
    "core_bound": 0.1,
}


@pytest.fixture
def modelled(start):
    def start_modelled(profile, *options, events=None):
        model = ["--profile", profile, *options]
        host = start([PROGRAMS / "counted"], model=model, source="perf", events=events).ready()
        order(host, "nap 1")
        thread(host)
        return host

    return start_modelled


def work_until(host, condition):
    def worked():
        order(host, "spin 100")
        return condition(row := thread(host)) and row

    return wait_for(worked, "the counters")


def test_a_busy_thread_gets_counters_and_both_levels_by_default(modelled):
    host = modelled("sapphire-rapids")
    row = work_until(host, lambda row: row["counters"].get("instructions", 0) > 1e6)
    counters = row["counters"]
    assert counters["ipc"] == pytest.approx(2, rel=0.01)
    assert counters["branch-misses"] == pytest.approx(counters["instructions"] * 0.004, rel=0.01)
    assert counters["cache-misses"] == pytest.approx(counters["instructions"] * 0.001, rel=0.01)
    assert 0 < row["coverage"]["cycles"] < 1
    for (topdown,) in row["topdown"], process(host)["topdown"]:
        assert topdown["level1"] == pytest.approx(BIG_CORE, abs=0.002)
        assert topdown["level2"] == pytest.approx(LEVEL2, abs=0.002)
    assert not reasons(host)

    slots = 'ptagent_topdown_slots_total{pmu="cpu",category="%s"}'
    metrics = wait_for(lambda: (m := host.metrics()).get(slots % "retiring") and m, "top-down")
    assert metrics[slots % "retiring"] == pytest.approx(2 * metrics[slots % "memory_bound"], rel=0.01)
    assert metrics['ptagent_events_total{event="instructions"}'] > 0
    assert metrics['ptagent_event_measured_seconds_total{event="instructions"}'] > 0

    host.json("/stop", "POST")
    stopped = counters_of(host)["instructions"]
    order(host, "loop 10")
    assert counters_of(host)["instructions"] == stopped


def test_defaults_stay_off_a_thread_that_switches_often(modelled):
    host = modelled("sapphire-rapids")
    host.json("/stop", "POST")
    for _ in range(2):
        begun = counters_of(host)["task-clock"]
        wait_for(lambda: order(host, "nap 500")[0] > begun + 25e6, "CPU time")
    host.json("/start", "POST")
    order(host, "nap 500")
    assert "cycles" not in counters_of(host)
    ask(host, events="cycles")
    order(host, "nap 10")
    assert counters_of(host)["cycles"] > 0


def test_defaults_give_way_when_the_pmu_is_wanted(modelled):
    host = modelled("skylake-x", "--counters-taken", "6")
    assert "topdown" in reasons(host)["cpu/topdown/"]
    work_until(host, lambda row: "cycles" in row["counters"])
    ask(host, events="{branches,cache-references}")
    order(host, "spin 100")
    counters_of(host)
    before = counters_of(host)
    order(host, "loop 50")
    after = counters_of(host)
    assert after.get("cycles") == before.get("cycles")
    assert after["branches"] - before["branches"] == pytest.approx(10e6, rel=0.001)


def test_multiplexed_counts_are_scaled(modelled):
    events = "{branches,branch-misses},{cache-references,cache-misses},cycles,instructions"
    host = modelled("skylake-x", "--counters-taken", "6", events=events)
    order(host, "spin 500")
    row = thread(host)
    counters = row["counters"]
    assert row["coverage"]["branches"] + row["coverage"]["cache-references"] <= 1.01
    assert counters["branches"] == pytest.approx(counters["cycles"] * 0.4, rel=0.2)
    assert counters["cache-references"] == pytest.approx(counters["cycles"] * 0.02, rel=0.2)


@pytest.mark.parametrize("profile", ["skylake-x", "skylake-smt"])
def test_skylake_has_level_1_from_ordinary_events(modelled, profile):
    if profile == "skylake-smt" and os.geteuid() != 0:
        pytest.skip("counting both siblings needs root")
    host = modelled(profile, events="topdown")
    ask(host, disable="cycles,instructions,branch-misses,cache-misses")
    order(host, "loop 200")
    (topdown,) = thread(host)["topdown"]
    assert topdown["level1"] == pytest.approx(BIG_CORE, abs=0.01)
    assert topdown["slots"] == pytest.approx(400e6, rel=0.01) and topdown["level2"] is None


def test_top_down_that_is_denied_says_why(modelled):
    host = modelled("skylake-smt", "--unprivileged", events="topdown,instructions")
    order(host, "loop 10")
    assert "CAP_PERFMON" in reasons(host)["cpu/topdown/"]
    assert thread(host)["topdown"] == []
    assert counters_of(host)["instructions"] == pytest.approx(10e6, rel=0.01)


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs a CPU of each type")
def test_a_hybrid_cpu_is_counted_by_core_type(modelled):
    parts = ["cpu_core/instructions/", "cpu_atom/instructions/"]
    host = modelled("alder-lake", events=",".join(["topdown", "instructions", *parts]))
    ask(host, disable="cycles,branch-misses,cache-misses")

    def has_run_on_both():
        order(host, *["loop 1"] * 20)
        row = thread(host)
        return all(row["counters"].get(part, 0) > 5e6 for part in parts) and row

    row = wait_for(has_run_on_both, "a move to the other core type")
    whole = sum(row["counters"][part] for part in parts)
    assert row["counters"]["instructions"] == pytest.approx(whole, rel=0.01)
    core, atom = row["topdown"]
    assert (core["pmu"], atom["pmu"]) == ("cpu_core", "cpu_atom")
    assert core["level1"] == pytest.approx(BIG_CORE, abs=0.002)
    assert core["level2"] == pytest.approx(LEVEL2, abs=0.002)
    assert atom["level1"] == pytest.approx(ATOM, abs=0.002) and atom["level2"] is None


@pytest.mark.parametrize("profile", ["skylake-x", "sapphire-rapids", "alder-lake"])
def test_every_event_of_each_pmu_parses_and_opens(modelled, profile):
    host = modelled(profile)
    pmus = list(BUILD.glob(f"*/sysfs/{profile}/cpu*"))
    assert pmus
    for pmu in pmus:
        names = [f"{pmu.name}/{file.name}/" for file in pmu.glob("events/*") if not file.suffix]
        answer = ask(host, events=",".join(names))
        assert len(names) > 10 and set(names) <= {event["name"] for event in answer["events"]}
        assert not [entry for entry in answer["unavailable"] if "failed" in entry["cause"]]


def test_events_named_like_slots_stay_ordinary(modelled):
    events = "cpu/event=0xc2,umask=0x02,name=uops_retired.slots/,"
    events += "cpu/event=0xa4,umask=0x02,name=topdown.backend_bound_slots/,topdown-retiring"
    host = modelled("sapphire-rapids", events=events)
    order(host, "loop 10")
    row = thread(host)
    assert row["counters"]["uops_retired.slots"] == pytest.approx(12e6, rel=0.01)
    assert row["counters"]["topdown.backend_bound_slots"] == pytest.approx(9e6, rel=0.01)
    assert row["topdown"][0]["level1"] == pytest.approx(BIG_CORE, abs=0.002)


def test_software_counts_need_no_perf_event_open(start):
    host = start([PROGRAMS / "counted"], model=["--deny", "eperm"]).ready()
    _, switches, _ = order(host, "nap 50")
    assert counters_of(host)["context-switches"] >= switches >= 50
    assert "perf_event_open failed" in reasons(host)["cycles"]


@pytest.mark.parametrize("option", ["--high-tsc", "--no-time-caps", "--unprivileged", "--no-rdpmc"])
def test_the_header_reads_by_rdpmc_where_allowed(option):
    program = [PROGRAMS / "self_count", HARDWARE, INSTRUCTIONS]
    result = self_count([PTMODEL, "--no-agent", option, *program])
    assert result["counted"] == pytest.approx(100e6, rel=0.001) and result["while_disabled"] == 0
    assert result["by_rdpmc"] == (option != "--no-rdpmc")
    assert not result["by_rdpmc"] or 0 <= result["rdpmc_lag"] < 10000
    assert result["elsewhere"]


def test_the_header_scales_for_multiplexing():
    program = [PROGRAMS / "self_count", HARDWARE, BRANCHES, 1]
    result = self_count([PTMODEL, "--no-agent", "--counters-taken", "7", *program])
    assert result["waited_ns"] > 0 and result["counted"] == pytest.approx(20e6, rel=0.25)
