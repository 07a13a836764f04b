"""Software counters on the real machine, judged by getrusage and perf stat."""

import errno
import json
import os
import select
import subprocess

import pytest
from counting import ask, counters_of, order, process, reasons, self_count, thread
from harness import (
    NOBODY,
    PATIENCE,
    PTAGENT,
    ROOT,
    environment,
    needs_perf,
    needs_root,
    tool,
    wait_for,
    wait_for_sleep,
)

needs_two_cpus = pytest.mark.skipif(
    not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1"
)
UNPRIVILEGED = NOBODY if os.geteuid() == 0 else None
SOFTWARE, PAGE_FAULTS, CONTEXT_SWITCHES = 1, 2, 3


@pytest.fixture
def counted(start, public):
    def start_counted(**options):
        host = start([public / "counted"], **options).ready()
        order(host, "nap 1")
        return host

    return start_counted


def checked_counters(host):
    """The worker's counters, which lie between what it sees itself before and after."""
    before, counters, after = order(host, "nap 0"), counters_of(host), order(host, "nap 0")
    for name, least, most in zip(["task-clock", "context-switches", "page-faults"], before, after):
        assert least <= counters[name] <= most, name
    return counters


@pytest.mark.parametrize("source", ["auto", "timer"])
def test_a_thread_agrees_with_getrusage_without_privilege(counted, source):
    host = counted(user=UNPRIVILEGED, source=source)
    order(host, "spin 150", "nap 300", "touch 500")
    counters = checked_counters(host)
    assert counters["cpu-clock"] == counters["task-clock"] >= 150e6
    assert counters["context-switches"] >= 300 and counters["page-faults"] >= 500
    assert counters["minor-faults"] + counters["major-faults"] == counters["page-faults"]


@needs_two_cpus
def test_migrations_are_true_without_privilege(counted):
    host = counted(user=UNPRIVILEGED)
    order(host, "on 0")
    before = counters_of(host)["cpu-migrations"]
    order(host, "hop 40")
    assert counters_of(host)["cpu-migrations"] == before + 40
    assert process(host)["counters"]["cpu-migrations"] >= 40


def stolen_ms():
    """The time that interrupts and the hypervisor have taken from all CPUs."""
    with open("/proc/stat") as file:
        return sum(map(int, file.readline().split()[6:9])) * 1000 / os.sysconf("SC_CLK_TCK")


@needs_root
@needs_two_cpus
def test_a_thread_agrees_with_perf_stat(counted):
    host = counted()
    names = ["task-clock", "context-switches", "cpu-migrations", "page-faults"]
    wait_for_sleep(host.pid, thread(host)["tid"])
    before = thread(host)
    (control, to_perf), (from_perf, answer) = os.pipe(), os.pipe()
    command = [tool("perf"), "stat", "-x,", "-e", ",".join(names), "-t", str(before["tid"])]
    command += ["-D", "-1", "--control", f"fd:{control},{answer}", "--", "cat"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=[control, answer], text=True
    ) as perf:
        os.write(to_perf, b"enable\n")
        assert select.select([from_perf], [], [], PATIENCE)[0]
        stolen = -stolen_ms()
        order(host, "spin 800", "nap 100", "touch 500", "hop 20")
        wait_for_sleep(host.pid, before["tid"])
        stolen += stolen_ms() + 30  # /proc/stat rounds down
        after = counters_of(host)
        lines = [line.split(",") for line in perf.communicate()[1].splitlines()]
    for descriptor in control, to_perf, from_perf, answer:
        os.close(descriptor)
    judged = {line[2]: float(line[0]) for line in lines if len(line) > 2 and line[2] in names}
    gained = {name: after[name] - before["counters"][name] for name in names}
    for name in names[1:]:
        assert gained[name] == pytest.approx(judged[name], abs=3), name
    # perf's clock runs on while a hypervisor has the CPU; the kernel's accounts don't. They in turn
    # include a part of each waking.
    lowest, highest = 0.98 * judged["task-clock"] - stolen, 1.05 * judged["task-clock"] + stolen
    assert lowest <= gained["task-clock"] / 1e6 <= highest


def test_totals_survive_threads_that_ended_unseen(counted):
    host = counted()
    cpu_ns, switches, faults = order(host, *["brief 10"] * 20, "process")
    row = process(host)
    whole = {name: value + row["agent"][name] for name, value in row["counters"].items()
             if name in row["agent"]}
    assert row["counters"]["task-clock"] >= 200e6
    assert row["counters"]["context-switches"] >= 20 * 50
    assert whole["task-clock"] >= cpu_ns and whole["context-switches"] >= switches
    assert whole["page-faults"] >= faults
    cpu_ns, switches, faults = order(host, "process")
    # What the agent's threads do between its readings of them and of the process counts twice.
    assert whole["task-clock"] <= cpu_ns * 1.1 and whole["context-switches"] <= switches + 50
    assert whole["page-faults"] <= faults + 50
    assert row["coverage"]["cpu-migrations"] < 1


@needs_perf
def test_an_ended_thread_keeps_its_row_and_its_exact_perf_counts(counted):
    host = counted(events="task-clock:u")
    host.tell("linger 100")
    tid = int(host.hear())

    def its_row():
        return next((row for row in host.json("/counters")["threads"] if row["tid"] == tid), None)

    seen = wait_for(its_row, "the thread")
    order(host, "go on")
    row = wait_for(lambda: (row := its_row())["ended"] and row, "its end")
    assert row["counters"]["task-clock"] >= seen["counters"]["task-clock"]
    assert row["counters"]["task-clock:u"] >= 80e6
    assert process(host)["counters"]["task-clock:u"] >= row["counters"]["task-clock:u"]


@needs_root
def test_totals_and_settings_survive_a_pause(counted):
    host = counted()
    ask(host, events="page-faults:u")
    order(host, "spin 50", "touch 300", f"become {NOBODY}")
    host.ready()
    order(host, "touch 300")
    counters = checked_counters(host)
    assert 600 <= counters["page-faults:u"] <= counters["page-faults"]
    series = 'ptagent_events_total{event="page-faults:u"}'
    wait_for(lambda: host.metrics().get(series, 0) >= 600, "the metric")
    assert host.metrics()[series] < 700


@needs_perf
def test_a_disabled_counter_stands_still(counted):
    host = counted(events="page-faults:u")
    order(host, "touch 10")
    ask(host, disable="all")
    rows = thread(host)["counters"], process(host)["counters"]
    order(host, "spin 30", "nap 20", "touch 1000")
    assert (thread(host)["counters"], process(host)["counters"]) == rows

    ask(host, enable="Faults, page-faults:u")
    order(host, "spin 30", "touch 200")
    for before, after in zip(rows, (thread(host)["counters"], process(host)["counters"])):
        assert after["task-clock"] == before["task-clock"]
        assert 100 <= after["page-faults"] - before["page-faults"] < 500
        assert 100 <= after["page-faults:u"] - before["page-faults:u"] < 500


def test_what_the_machine_lacks_is_listed_and_never_zero(counted):
    if any(name.startswith("cpu") for name in os.listdir("/sys/bus/event_source/devices")):
        pytest.skip("this machine has a PMU")
    host = counted(events="LLC-load-misses,cpu/event=0x3c/,topdown")
    missing = {"cycles", "instructions", "ipc", "branch-misses", "cache-misses", "topdown"}
    missing |= {"LLC-load-misses", "cpu/event=0x3c/"}
    assert set(reasons(host)) == missing
    assert all("no hardware counters" in text for text in reasons(host).values())
    assert not missing & set(counters_of(host))
    assert b"cycles" not in host.get("/metrics")


def test_metrics_are_valid_and_carry_no_thread(counted):
    host = counted()
    order(host, "spin 100", "nap 100")
    totals = process(host)["counters"]
    series = 'ptagent_clock_seconds_total{clock="task-clock"}'
    wait_for(lambda: host.metrics().get(series, 0) >= 0.98e-9 * totals["task-clock"], "the clock")
    assert host.metrics()[series] <= 1.02e-9 * process(host)["counters"]["task-clock"]
    wait_for(lambda: host.metrics()['ptagent_events_total{event="context-switches"}'] >= 100, "naps")
    text = host.get("/metrics")
    assert b"tid=" not in text and b"pid=" not in text
    subprocess.run([tool("promtool"), "check", "metrics"], input=text, check=True)


def test_a_trace_has_counter_tracks(counted):
    host = counted()
    for _ in range(3):
        order(host, "spin 50")
        row = thread(host)
    (traced,) = host.json(f"/trace?tid={row['tid']}")["threads"]
    clocks = [point["value"] for point in traced["counters"] if point["name"] == "task-clock"]
    assert len(clocks) >= 3 and clocks == sorted(clocks)
    assert row["counters"]["task-clock"] in clocks
    assert b"context-switches" in host.get("/trace?format=perfetto")


@pytest.mark.parametrize(
    "query, status, word",
    [
        ("events=cycels", 400, "instructions"),
        ("events=%FF", 400, "ASCII"),
        ("events=cycles&disable=nothing", 400, "all"),
        ("cpus=perhaps", 400, "on, off"),
        ("event=cycles", 400, "events"),
        ("pid=1", 404, "/status"),
    ],
)
def test_a_wrong_request_changes_nothing(counted, query, status, word):
    host = counted(events="alignment-faults")
    before = host.json("/counters")["events"]
    answer = host.request(f"/counters?{query}", "POST")
    assert answer[0] == status and word in json.loads(answer[2])["remedy"]
    assert host.json("/counters")["events"] == before


def test_tid_narrows_the_answer(counted):
    host = counted()
    tid = thread(host)["tid"]
    assert [row["tid"] for row in host.json(f"/counters?tid={tid}")["threads"]] == [tid]
    assert host.request("/counters?tid=1")[0] == 404


def test_a_wrong_setting_is_refused_with_the_valid_events(start, public):
    run = [PTAGENT, "run", "--events", "cycels", "--", "echo", "ran"]
    refused = subprocess.run(run, env=environment(), capture_output=True, text=True)
    assert refused.returncode != 0 and not refused.stdout
    host = start([public / "counted"], events="cycels")
    for line in refused.stderr, host.process.stderr.readline():
        assert "PTAGENT_EVENTS" in line and "cycels" in line and "instructions" in line
    assert order(host, "nap 1") and not host.is_healthy()


@needs_root
def test_cpus_are_counted_where_permitted(counted):
    host = counted()
    ask(host, cpus="on")
    order(host, "nap 100", "touch 100")
    rows = host.json("/counters")["cpus"]
    assert len(rows) == os.sysconf("SC_NPROCESSORS_ONLN")
    for name in "context-switches", "page-faults", "cpu-clock":
        assert sum(row["counters"][name] for row in rows) >= 100
    assert ask(host, cpus="off")["cpus"] == []


def test_cpus_are_refused_without_privilege(counted):
    with open("/proc/sys/kernel/perf_event_paranoid") as file:
        if int(file.read()) < 1:
            pytest.skip("anyone may count CPUs here")
    status, _, body = counted(user=UNPRIVILEGED).request("/counters?cpus=on", "POST")
    assert status == 409 and b"CAP_PERFMON" in body


@needs_perf
def test_a_crowd_is_read_with_few_descriptors(start, public):
    limited = ["prlimit", "--nofile=256", public / "crowd"]
    host = start(limited, events="page-faults:u").ready()

    def living():
        rows = [row for row in host.json("/counters")["threads"] if not row["ended"]]
        return len(rows) == 301 and all("task-clock" in row["counters"] for row in rows)

    host.tell("keep 300")
    assert host.hear() == "done"
    assert "ulimit -n" in wait_for(lambda: reasons(host).get("some threads"), "the reason")
    host.tell("churn 3000")
    assert host.hear() == "done"
    wait_for(living, "a row for each living thread")
    assert sum("page-faults:u" in row["counters"] for row in host.json("/counters")["threads"]) < 100


@needs_perf
def test_the_header_counts_without_the_agent(public):
    result = self_count([public / "self_count", SOFTWARE, PAGE_FAULTS], user=UNPRIVILEGED)
    assert 200 <= result["counted"] < 210
    assert (result["while_disabled"], result["by_rdpmc"]) == (0, 0)
    assert result["elsewhere"] and result["in_child"] and result["after_close"] == errno.EBADF


def test_the_header_never_gives_a_false_zero(public):
    result = self_count([public / "self_count", SOFTWARE, CONTEXT_SWITCHES], user=UNPRIVILEGED)
    assert result.get("error") == errno.EACCES or result["elsewhere"]


@pytest.mark.parametrize("compiler, flags", [("gcc", "-std=c99"), ("g++", "-xc++ -std=c++11")])
@needs_perf
def test_the_header_builds_strictly(tmp_path, compiler, flags):
    command = [tool(compiler), *flags.split(), "-O2", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    command += ["-Wconversion", "-I", ROOT / "agent/include", "-o", tmp_path / "program"]
    subprocess.run([*command, ROOT / "tests/programs/counters/self_count.c"], check=True)
    assert 200 <= self_count([tmp_path / "program", SOFTWARE, PAGE_FAULTS])["counted"] < 210


def test_a_family_answers_and_is_switched_together(start):
    host = start([tool("python3"), "-c", "import os; os.fork(); os.read(0, 1)"]).ready()
    wait_for(lambda: len(host.json("/counters")["processes"]) == 2, "the child")
    answer = ask(host, disable="faults")
    pids = {row["pid"] for row in answer["processes"]}
    assert len(pids) == 2 and {row["pid"] for row in answer["threads"]} == pids
    assert [row["enabled"] for row in answer["events"] if row["name"] == "page-faults"] == [False]
    (child,) = pids - {host.pid}
    assert [row["pid"] for row in host.json(f"/counters?tid={child}")["threads"]] == [child]
