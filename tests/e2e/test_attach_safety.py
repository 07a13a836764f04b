"""Whatever the target is doing, and whenever the command dies, the target carries on."""

import itertools
import os
import random
import re
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from attaching import TARGET, UNHARMED, children_of, launch, needs_ptrace, ptagent, recording  # noqa: F401
from harness import LONG, PROGRAMS, PTAGENT, environment, wait_for

pytestmark = needs_ptrace
CYCLES = 1000 if LONG else 8
WARM_UP = 20 if LONG else 2
JEMALLOC = Path("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2")
KILLER = str(PROGRAMS / "libattach_killer.so")
RESTART_SYSCALL = "219"

HOSTS = {
    "malloc": ["malloc"],
    "threads": ["threads"],
    "dlopen": ["dlopen", PROGRAMS / "libattach_plugin.so"],
    "avx": ["registers"],
    "read": ["read"],
    "epoll": ["epoll"],
    "nanosleep": ["nanosleep", 20],
    "jemalloc": ["threads"],
}


def launch_host(launch, name):
    if name == "jemalloc" and not JEMALLOC.exists():
        pytest.skip("jemalloc is not installed")
    if name == "avx" and " avx " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX")
    return launch(*HOSTS[name], env={"LD_PRELOAD": str(JEMALLOC)} if name == "jemalloc" else None)


class Size(NamedTuple):
    allocated: int  # bytes, by the allocator's own count
    private_kib: int
    mappings: int
    descriptors: int

    def is_within(self, other, slack):
        return all(own <= theirs + extra for own, theirs, extra in zip(self, other, slack))


# A busy allocator's own tables grow by a page now and then, with no agent too.
NOISE = Size(allocated=0, private_kib=32, mappings=0, descriptors=0)
# Whether a thread finds a stack in libc's cache, or gets an arena of its own, depends on timing. The
# smallest leak there can be, 8 bytes a cycle, would be more than this in 1,000 cycles.
CACHES = Size(allocated=6000, private_kib=256, mappings=6, descriptors=0)


def size_at_rest(target, threads):
    """Taken while the target holds no memory for its own work, which varies by megabytes."""
    wait_for(lambda: target.threads() == threads, "the agent's threads to end")
    os.kill(target.pid, signal.SIGQUIT)
    allocated = int(target.hear())
    private = re.search(r"^Anonymous: *(\d+)", target.proc("smaps_rollup").read_text(), re.M)
    size = Size(allocated, int(private[1]), target.maps().count("\n"), len(target.descriptors()))
    os.kill(target.pid, signal.SIGQUIT)
    assert target.hear() == "ready"
    assert threads == 1 or target.hear() == "started"
    return size


@pytest.mark.parametrize("name", HOSTS)
def test_cycles_leave_the_target_correct_and_no_larger(launch, name):
    target = launch_host(launch, name)
    threads = target.threads()

    def cycle(count):
        for _ in range(count):
            target.attach()
            target.detach()
        return size_at_rest(target, threads)

    size = cycle(WARM_UP)
    if LONG:
        first, size = size, cycle(CYCLES)
        print(f"{name}: {first} -> {size}")
        assert size.is_within(first, CACHES)
    # Caches fill up, but a leak grows in every round.
    sizes = [size, cycle(3)]
    while not sizes[-1].is_within(sizes[-2], NOISE):
        assert len(sizes) < 12, sizes
        sizes.append(cycle(3))
    assert "perf_event" not in target.maps()
    assert name not in ("read", "epoll") or target.echoes()
    assert target.last_words() == UNHARMED


def test_malloc_loop_is_caught_without_perf_events(launch):
    target = launch("malloc")
    # The filter is the command's, which then can't set a breakpoint on the way out of libc.
    without_perf = [TARGET, "confine", "deny-perf"]
    target.attach(before=without_perf)
    target.detach(before=without_perf)
    assert target.last_words() == UNHARMED


def test_sample_that_falls_on_a_borrowed_thread_ends_no_sleep(launch):
    target = launch("nanosleep", 600_000)
    target.await_sleep()
    target.attach()
    target.detach(env={"LD_PRELOAD": KILLER, "KILL_AT_STEP": "6", "SAMPLE_PID": str(target.pid)})
    target.await_sleep()
    assert target.last_words() == UNHARMED


def test_thread_that_cannot_be_stopped_is_passed_over(launch):
    target = launch("stuck", "with-thread")
    target.hear()
    wait_for(lambda: target.status("State") == "D", "its wait")
    target.attach()
    target.detach()


def test_thread_that_did_not_stop_in_time_is_let_go(launch):
    target = launch(command=["sh", "-c", '"$0" stuck; :', TARGET])
    assert target.hear() == "ready"
    child = int(target.hear())
    if os.geteuid() != 0 and ptagent("doctor", "-p", target.pid, "--no-self-test").returncode:
        pytest.skip("Yama forbids attaching to other programs")
    with recording(target, "--children") as command:
        os.kill(child, signal.SIGRTMIN)
        (stuck,) = children_of(target.pid)
        wait_for(lambda: "TracerPid:\t0\n" in Path(f"/proc/{stuck}/status").read_text(), "its release")
        assert target.echoes()
        command.terminate()
        assert command.stderr.read().count("did not stop") == 1


def test_interrupted_sleep_goes_on_with_what_was_left_of_it(launch):
    target = launch("nanosleep", 600_000)
    target.await_sleep()
    target.attach()
    target.detach()
    target.await_sleep()
    assert target.proc("syscall").read_text().split()[0] == RESTART_SYSCALL
    assert target.last_words() == UNHARMED


def test_no_signal_is_lost(launch):
    target = launch("signals")
    stop, sent = threading.Event(), 0

    def send():
        nonlocal sent
        while not stop.wait(0.0003):
            os.kill(target.pid, signal.SIGRTMIN)
            sent += 1

    (sender := threading.Thread(target=send)).start()
    try:
        for _ in range(CYCLES):
            target.attach()
            target.detach()
    finally:
        stop.set()
        sender.join()
    wait_for(lambda: int(target.status("ShdPnd"), 16) == 0, "the last signal")
    assert target.last_words() == f"{sent} signals"


def await_release(target):
    wait_for(lambda: target.status("TracerPid") == "0", "the release")
    wait_for(lambda: int(target.status("SigBlk"), 16) == 1 << signal.SIGUSR2 - 1, "its own mask")


@pytest.mark.parametrize("name", ["avx", "read", "epoll", "nanosleep"])
def test_command_killed_at_each_step_costs_at_most_one_eintr(launch, name):
    for step in itertools.count(1, 1 if LONG or name == "avx" else 3):
        target = launch_host(launch, name)
        env = {"LD_PRELOAD": KILLER, "KILL_AT_STEP": str(step)}
        result = ptagent("attach", target.pid, "--listen", "127.0.0.1:0", env=env)
        await_release(target)
        assert name not in ("read", "epoll") or target.echoes()
        allowed = (UNHARMED, "ok, 1 interrupted") if name == "nanosleep" else (UNHARMED,)
        assert target.last_words() in allowed, f"step {step}"
        target.close()
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0 and step > 20


def test_target_killed_at_each_step_is_said_to_have_ended(launch):
    for step in itertools.count(1):
        target = launch("read")
        env = {"LD_PRELOAD": KILLER, "KILL_AT_STEP": str(step), "KILL_PID": str(target.pid)}
        result = ptagent("attach", target.pid, "--listen", "127.0.0.1:0", env=env)
        target.close()
        if result.returncode == 0:
            break
        assert "ended" in result.stderr, f"step {step}"


@pytest.mark.parametrize("name", ["avx", "threads"])
def test_commands_killed_at_random_leave_a_target_that_can_be_attached(launch, name):
    target = launch_host(launch, name)
    threads, chance = target.threads(), random.Random(5)
    for verb in ["attach", "detach"] * (300 if LONG else 6):
        flags = ["--listen", "127.0.0.1:0"] if verb == "attach" else []
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        words = [PTAGENT, verb, str(target.pid), *flags]
        with subprocess.Popen(words, env=environment(), **quiet) as command:
            time.sleep(chance.uniform(0, 0.04))
            command.kill()
    wait_for(lambda: ptagent("attach", target.pid, "--listen", "127.0.0.1:0").returncode == 0, "it")
    target.detach()
    wait_for(lambda: target.threads() == threads, "every helper to end")
    assert target.last_words() == UNHARMED
