"""What the tests of families share."""

import contextlib
import ctypes
import fcntl
import http.client
import os
import signal
import socket
import struct
import threading
from pathlib import Path

import pytest
from harness import wait_for

WORK_NS = 150_000_000  # one piece of clan's work
EVERY_SAMPLE = {"cpu_budget": "100%"}  # else the tests' own requests would thin the samples out
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914


@pytest.fixture
def own_network():
    """Moves the test and what it starts into an empty network namespace."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip("needs root, for a network namespace")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
            yield
        finally:
            libc.setns(home.fileno(), CLONE_NEWNET)


@pytest.fixture
def reaper():
    """A list for the IDs of processes that leave their session; they are killed afterwards."""

    class Reaper:
        handles = []

        def append(self, pid):
            with contextlib.suppress(ProcessLookupError):
                self.handles.append(os.pidfd_open(pid))

    yield Reaper()
    for handle in Reaper.handles:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)


@pytest.fixture
def clan(start, public):
    """clan("fork say=worker hold end hold") starts that family; see clan.c."""

    def start_clan(script, **options):
        words = script.replace("CLAN", str(public / "clan")).split()
        # The agent may answer before main has blocked these, so the program inherits the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM])
        try:
            return start([public / "clan", *words], **EVERY_SAMPLE | options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return start_clan


def names(host, count):
    """The next `count` lines of say=NAME, as {name: pid}."""
    return {name: int(pid) for name, pid in (host.hear().split() for _ in range(count))}


def patiently(request):
    """Its result, or None while the address changes hands."""
    try:
        return request()
    except (OSError, http.client.HTTPException):
        return None


def status(client):
    return patiently(lambda: client.json("/status")) or {"processes": [], "server": None}


def members(client):
    return {process["pid"] for process in status(client)["processes"]}


def await_members(client, *pids):
    wait_for(lambda: members(client) == set(pids), f"exactly {pids} to answer")


def await_server(client, *pids):
    wait_for(lambda: status(client)["server"] in pids, f"one of {pids} to serve")


def make_work(host, *pids):
    for pid in pids:
        os.kill(pid, signal.SIGUSR1)
        assert host.hear() == f"worked {pid}"


def cpu_by_function(client, query=""):
    rows = client.json(f"/functions?{query}")["functions"]
    return {row["function"]: row["cpu_total_ns"] for row in rows}


def pieces(client, query=""):
    """How many pieces of work each of clan's functions did."""
    found = cpu_by_function(client, query)
    return {name[-1]: round(ns / WORK_NS) for name, ns in found.items() if name.startswith("work_")}


def scrape(client):
    """The metrics, or nothing while the address or the counters change hands."""
    try:
        return patiently(client.metrics) or {}
    except AssertionError as refusal:
        assert "yet to be handed over" in str(refusal)
        return {}


def counters(client):
    """Every series that must never go down, with this moment's work in it."""
    client.get("/functions?limit=1")
    return only_counters(client.metrics())


def only_counters(metrics):
    return {name: value for name, value in metrics.items() if name.split("{")[0].endswith("_total")}


def assert_not_lower(before, after):
    lower = {name: (old, after[name]) for name, old in before.items() if after.get(name, old) < old}
    assert not lower, lower
    assert after["ptagent_cpu_seconds_total"] >= before["ptagent_cpu_seconds_total"]


@contextlib.contextmanager
def scraping(client):
    """Scrapes throughout, and checks at the end that no counter ever went down."""
    scrapes, done = [], threading.Event()

    def keep_scraping():
        while not done.wait(0.02):
            scrapes.append(scrape(client))

    scrapes.append(wait_for(lambda: scrape(client), "the first scrape"))
    thread = threading.Thread(target=keep_scraping)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    scrapes.append(wait_for(lambda: scrape(client), "the last scrape"))
    seen = [only_counters(metrics) for metrics in scrapes if metrics]
    for before, after in zip(seen, seen[1:]):
        assert_not_lower(before, after)


def stat_of(task):
    return (task / "stat").read_text().rpartition(")")[2].split()


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    tasks = Path(f"/proc/{pid}/task")
    wait_for(lambda: all(stat_of(task)[0] == "T" for task in tasks.iterdir()), f"{pid} to stop")


def has_ended(pid):
    try:
        stat = stat_of(Path(f"/proc/{pid}"))
    except (FileNotFoundError, ProcessLookupError):
        return True
    return stat[0] == "Z" and stat[17] == "1"


def end(pid, how=signal.SIGTERM):
    os.kill(pid, how)
    wait_for(lambda: has_ended(pid), f"{pid} to end")
