"""A child starts with a copy of its parent's memory, in which an agent seems to run."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from attaching import TARGET, launch, needs_ptrace, ptagent, recording, sampled  # noqa: F401
from harness import PATIENCE, wait_for

pytestmark = needs_ptrace
NO_AGENT = "ptagent: no agent is running"


def start_worker(target, how="fork"):
    target.tell(how)
    return int(target.hear())


def threads_of(pid):
    return len(os.listdir(f"/proc/{pid}/task"))


def during_stall(worker, *arguments):
    """The result of a command that starts while the worker is still inside fork."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(ptagent, *arguments)
        time.sleep(0.3)  # too short a wait only makes the case easier
        os.kill(worker, signal.SIGRTMIN)
    return result.result()


def test_children_covers_present_and_future_workers_and_detach_stops_them_all(launch):
    target = launch("family")
    workers = {start_worker(target), start_worker(target)}
    target.attach("--children")
    workers.add(start_worker(target))
    wait_for(lambda: sampled(target, "pid") >= workers, "samples of every worker")
    target.detach()
    for pid in workers | {target.pid}:
        wait_for(lambda pid=pid: threads_of(pid) == 1, "one thread")
    assert not target.is_healthy()


def test_recording_stops_the_workers_agents_and_leaves_one_that_was_there(launch):
    target = launch("family")
    worker = start_worker(target)
    target.attach()
    result = target.attach("--children", "--duration", "0.1s")
    assert result.stderr == "" and target.is_healthy()
    wait_for(lambda: threads_of(worker) == 1, "one thread")


def test_recording_stops_the_agents_of_workers_that_outlive_their_master(launch):
    target = launch("family")
    worker = start_worker(target)
    with recording(target, "--children") as command:
        target.last_words()
        assert command.wait(PATIENCE) == 0, command.stderr.read()
    wait_for(lambda: threads_of(worker) == 1, "one thread")


def test_worker_that_cannot_join_an_earlier_agent_is_reported(launch, tmp_path):
    target = launch("family")
    worker = start_worker(target)
    target.attach()
    result = ptagent("attach", target.pid, "--children", "--listen", f"unix:{tmp_path}/s")
    assert result.stdout == target.url + "\n"
    assert f"process {worker} could not join its family, and answers at unix:" in result.stderr


@pytest.mark.parametrize("how", ["fork", "clone", "vfork"])
def test_without_children_a_child_runs_no_agent(launch, how):
    target = launch("family")
    target.attach()
    worker = start_worker(target, how)
    assert ptagent("detach", worker).stderr.startswith(NO_AGENT)
    assert [p["pid"] for p in target.json("/status")["processes"]] == [target.pid]


def test_child_that_is_still_in_fork_is_not_taken_for_its_parent(launch):
    target = launch("family")
    target.attach()
    worker = start_worker(target, "stall")
    assert during_stall(worker, "detach", worker).stderr.startswith(NO_AGENT)
    worker = start_worker(target, "stall")
    result = during_stall(worker, "attach", worker, "--listen", "127.0.0.1:0")
    assert result.returncode == 0 and threads_of(worker) > 1, result.stderr


@pytest.mark.parametrize("is_preloaded", [False, True])
def test_detach_reaches_a_child_whose_agent_is_about_to_start(launch, start, is_preloaded):
    if is_preloaded:
        target = start([TARGET, "family"]).ready()
        assert target.hear() == "ready"
    else:
        (target := launch("family")).attach("--children")
    worker = start_worker(target, "stall")
    result = during_stall(worker, "detach", target.pid)
    assert result.returncode == 0, result.stderr
    assert ptagent("detach", worker).stderr.startswith(NO_AGENT)
    wait_for(lambda: threads_of(worker) == 1, "one thread")


def test_child_that_ran_no_fork_handlers_is_refused(launch):
    target = launch("family")
    target.attach()
    result = ptagent("attach", start_worker(target, "clone"))
    assert (result.returncode, result.stdout) == (1, "")
    assert "copy of its parent's agent" in result.stderr


def test_child_that_shares_its_parents_memory_is_refused(launch):
    target = launch("family")
    worker = start_worker(target, "vfork")
    result = ptagent("attach", worker, "--listen", "127.0.0.1:0")
    assert result.returncode == 1 and "shares its parent's memory" in result.stderr
    assert "libptagent" not in target.maps()
    os.kill(worker, signal.SIGRTMIN)
    start_worker(target)
