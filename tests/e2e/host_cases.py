"""Runs the cases in tests/programs/host, bare and with the agent, and compares.

A case stops at meeting points, where the test makes sure that the agent is really at work."""

import concurrent.futures
import contextlib
import os
import re
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from harness import Host, needs_model, needs_perf, wait_for

NATIVE = [pytest.param("perf", marks=needs_perf), "timer"]
ON_THE_MODEL = pytest.param("intel_pt", marks=needs_model)
every_source = pytest.mark.parametrize("source", [*NATIVE, ON_THE_MODEL])


def native_sources(why):
    """For a case that the model can't host."""
    skipped = pytest.param("intel_pt", marks=pytest.mark.skip(reason=why))
    return pytest.mark.parametrize("source", [*NATIVE, skipped])


class Run:
    """One run of a case. `at` maps a meeting point to what the test does there. At those named
    work_*, it first waits for samples of that function, unless they are in `unsampled`."""

    def __init__(self, public, case, library, at=None, env=None, unsampled=(), **settings):
        self.source = settings.get("source")
        self.at = at or {}
        self.unsampled = unsampled
        self.met = []
        with contextlib.ExitStack() as self.cleanup:
            self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o777)
            self.log = self.folder / "log"
            command = [public / "host_cases", *case.split()]
            self.host = Host(command, library, cwd=self.folder, env=env, log=self.log, **settings)
            self.cleanup.callback(self.host.close)
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                ending = pool.submit(self.host.process.communicate)
                try:
                    while not ending.done():
                        wait_for(lambda: self.attend() or ending.done(), f"progress of {case}")
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(self.host.pid, signal.SIGKILL)
                    self.outcome = (self.host.process.wait(), *ending.result())
                    print(case, self.source, self.outcome)

    def attend(self):
        for place in self.folder.iterdir():
            if place.is_dir() and place.name not in self.met:
                if self.source:
                    self.visit(place.name)
                self.met.append(place.name)
                place.with_suffix(".done").touch()
                return True

    def visit(self, name):
        if name.startswith("work_") and name not in self.unsampled:
            wait_for(lambda: self.has_seen(name), f"samples in {name}")
        if name == "healthy":
            self.host.ready()
        if name in self.at:
            self.at[name](self)

    def has_seen(self, function):
        assert self.host.process.poll() in (None, 0), "the host died"
        with contextlib.suppress(OSError, AssertionError):
            answer = self.host.json("/functions")
            return self.source in ("auto", answer["source"]) and any(
                row["function"] == function and row["cpu_total_ns"] for row in answer["functions"]
            )

    def reasons(self):
        """Cause and remedy, by the source that was passed over."""
        with contextlib.suppress(OSError):
            reasons = self.host.json("/status")["reasons"]
            return {reason["source"]: reason["cause"] + reason["remedy"] for reason in reasons}
        return {}

    def connect(self, request=b""):
        client = self.cleanup.enter_context(socket.create_connection(("127.0.0.1", self.host.port)))
        client.sendall(request)
        return client


_bare_outcomes = {}


@pytest.fixture
def same(public):
    """same(case, source) runs the case both ways, compares, and returns its output."""

    def compare(case, source, at=None, env=None, status=0, preload="", complaint="", **settings):
        env = dict(env or {})
        if source == "intel_pt":
            settings.setdefault("model", [])
        if "model" in settings:
            env |= {"CASE_PERCENT": "5", "LD_PRELOAD": preload}
        key = (case, preload, *env.items())
        if key not in _bare_outcomes:
            _bare_outcomes[key] = Run(public, case, preload, env=env)
        bare = _bare_outcomes[key]
        assert bare.outcome[0] == status and bare.outcome[2] == "", bare.outcome
        settings = {"rate": 1000, "cpu_budget": "50%"} | settings
        library = f"{public}/libptagent.so {preload}"
        run = Run(public, case, library, at, env, source=source, **settings)
        assert re.fullmatch(complaint, run.outcome[2]), run.outcome
        assert run.outcome[:2] == bare.outcome[:2]
        assert run.met == bare.met
        return run.outcome[1]

    return compare


def logged(text):
    """For a case in which the agent steps aside."""

    def check(run):
        wait_for(lambda: run.log.exists() and text in run.log.read_text(), f"'{text}' in the log")
        wait_for(lambda: len(os.listdir(f"/proc/{run.host.pid}/task")) == 1, "the agent to go")

    return {"wait_for_log": check}


def ask_everything(run):
    """Some requests may be refused, or cut short."""
    paths = "/ /status /metrics /functions /counters /trace /trace?format=perfetto /profile"
    for path in [*paths.split(), "/profile?format=svg", "/debug/pprof/profile?seconds=0.1"]:
        with contextlib.suppress(OSError):
            run.host.request(path, headers={"Accept-Encoding": "gzip"})
