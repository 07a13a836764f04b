"""Hosts that change their rights, or live under limits and seccomp filters."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest
from families import status
from harness import ROOT, Host, needs_model, needs_perf, needs_root, tool, wait_for
from host_cases import ask_everything, every_source, logged, native_sources, same

# Apart from those of other tests, whose agents would share its locked memory.
OWN_USER = 10_000 + os.getpid() % 50_000
VALGRINDS_CALLS = {
    "sched_yield": 24,
    "mremap": 25,
    "msync": 26,
    "nanosleep": 35,
    "getcwd": 79,
    "getppid": 110,
    "rt_sigtimedwait": 128,
    "tkill": 200,
    "time": 201,  # there is no vDSO
    "tgkill": 234,
    "statx": 332,
}

automatic_too = pytest.mark.parametrize(
    "source, on_model",
    [
        pytest.param("perf", False, marks=needs_perf),
        ("timer", False),
        pytest.param("auto", False, marks=needs_perf),
        pytest.param("intel_pt", True, marks=needs_model),
        pytest.param("auto", True, marks=needs_model),
    ],
    ids=["perf", "timer", "auto", "intel_pt", "auto on the model"],
)


@every_source
@pytest.mark.parametrize("case", ["makes_user_namespaces", "joins_namespaces", "locks_all_memory"])
def test_nothing_changes_for_a_host_that(same, case, source):
    same(case, source)


def rights(task):
    lines = (task / "status").read_text().splitlines()
    return [line for line in lines if re.match("Uid|Gid|Groups|Cap|Seccomp", line)]


def has_the_hosts_rights(run):
    main = Path(f"/proc/{run.host.pid}")
    tasks = list((main / "task").iterdir())
    assert len(tasks) > 1
    for task in tasks:
        assert rights(task) == rights(main)
        if (task / "comm").read_text().startswith("ptagent"):
            assert "NoNewPrivs:\t1" in (task / "status").read_text()


@needs_root
@every_source
@pytest.mark.parametrize(
    "case",
    """drops_privileges keeps_capabilities_then_sets_its_group drops_capabilities
    changes_ids_by_system_call enters_a_jail enters_a_jail_at_once forbids_itself_processes""".split(),
)
def test_no_agent_thread_keeps_the_rights_of_a_host_that(same, case, source):
    same(case, source, {"work_after": has_the_hosts_rights})


@needs_root
@every_source
def test_in_a_jail_main_keeps_its_name_and_a_new_thread_inherits_perf_events(same, source):
    def has_its_name(run):
        (process,) = wait_for(lambda: status(run.host)["processes"], "the agent")
        assert {t["tid"]: t["name"] for t in process["threads"]}[run.host.pid] == "host_cases"

    unsampled = ["work_after"] if source == "timer" else []
    same("starts_a_thread_in_a_jail", source, {"work_after": has_its_name}, unsampled=unsampled)


@needs_root
@every_source
def test_a_passing_change_of_user_does_not_restart_the_agent(same, source):
    threads = []

    def note_threads(run):
        threads.append(sorted(os.listdir(f"/proc/{run.host.pid}/task")))

    at = {"work_before": note_threads, "work_after": note_threads}
    same("switches_user_for_each_request", source, at)
    assert threads[0] == threads[1]


@needs_root
def test_setpriv_and_unshare_work(start):
    command = [tool("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    assert start([*command, "id", "-u"]).finish() == (0, "65534\n", "")
    command = [tool("unshare"), "--user", "--map-root-user", "--mount", "--pid", "--fork"]
    bare = subprocess.run([*command, "id", "-u"], capture_output=True, text=True)
    assert start([*command, "id", "-u"]).finish() == (bare.returncode, bare.stdout, bare.stderr)


def falls_back(source, word, *points):
    """The options for a case in which perf events are out of reach at those meeting points. Only
    `auto` falls back; a source that was asked for by name says why it records nothing."""
    is_refused = source in ("perf", "intel_pt")

    def check(run):
        passed_over = "perf" if source == "auto" else source
        if source != "timer":
            wait_for(lambda: word in run.reasons().get(passed_over, ""), f"'{word}' as the reason")
        assert run.host.json("/status")["source"] == ("none" if is_refused else "timer")
        has_the_hosts_rights(run)

    return {"at": {points[-1]: check}, "unsampled": points if is_refused else ()}


@needs_root
@every_source
def test_rings_shrink_to_the_locked_memory_that_is_left(same, source):
    if source == "intel_pt":
        same("has_no_memory_to_lock", source, model=["--unprivileged"])
    else:
        same("has_no_memory_to_lock", source, user=OWN_USER)


@needs_root
@automatic_too
def test_without_any_locked_memory_the_limit_is_named(same, public, source, on_model):
    options = falls_back(source, "ulimit -l", "work_after")
    if on_model:
        same("has_no_memory_to_lock", source, model=["--locked-memory", "0"], **options)
        return
    command = [public / "host_cases", "takes_its_users_locked_memory"]
    with contextlib.closing(Host(command, None, user=OWN_USER)) as other:
        assert other.hear() == "taken"
        same("has_no_memory_to_lock", source, user=OWN_USER, **options)


@needs_model
def test_samples_go_on_when_the_trace_unit_is_busy(same):
    def uses_perf(run):
        wait_for(lambda: "intel_pt" in run.reasons(), "the reason")
        assert run.host.json("/status")["source"] == "perf"

    same("works", "auto", {"work_before": uses_perf}, model=["--busy"])


@every_source
def test_the_agent_steps_aside_when_address_space_is_short(same, source):
    same("has_little_address_space", source, logged("ulimit -v"), memory="1G")


@automatic_too
@pytest.mark.parametrize(
    "case", ["inherits_a_denying_filter", "inherits_a_killing_filter", "adds_a_killing_filter"]
)
def test_perf_events_are_given_up_in_a_host_that(same, case, source, on_model):
    points = ["work_after"] if case.startswith("adds") else ["work_before", "work_after"]
    options = falls_back(source, "seccomp", *points)
    if on_model:
        # The model answers perf_event_open itself, so a filter's errors don't reach it.
        options["model"] = ["--deny", "eperm"] if "denying" in case else []
    same(case, source, **options)


@every_source
@pytest.mark.parametrize("kind", ["sockets", "netlink"])
def test_the_agent_steps_aside_for_a_filter_that_kills_a_call_it_needs(same, kind, source):
    same(f"inherits_a_filter_against_{kind}", source, logged("for calling socket"))


@every_source
def test_the_agent_makes_only_the_system_calls_that_it_lists(same, source, tmp_path):
    at = {"ask_everything": ask_everything}
    also = " ".join(map(str, VALGRINDS_CALLS.values())) if source == "intel_pt" else ""
    same(f"allows_only_the_listed_calls {also}", source, at, output=tmp_path / "trace.json")


def test_the_manual_lists_those_system_calls():
    table = re.findall(r"[A-Z]\((\w+)\),", (ROOT / "agent/stub/calls.c").read_text())
    manual = (ROOT / "docs/host-safety.md").read_text().split("## System calls")[1].split("## ")[0]
    rows = [line for line in manual.splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(table)


@native_sources("Valgrind's own system calls would meet the filter")
def test_the_agent_makes_no_call_under_a_filter_that_allows_next_to_nothing(same, source):
    same("allows_next_to_nothing", source, status=3)


@native_sources("Valgrind's own system calls would meet the filter")
def test_strict_seccomp_mode_works(same, source):
    if "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("strict mode can't be entered under a filter")
    same("enters_strict_mode", source, status=3)
