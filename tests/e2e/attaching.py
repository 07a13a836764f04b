"""Programs that were started without the agent, and the commands that act on them."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, PROGRAMS, PTAGENT, Client, Host, attempt, environment, wait_for_sleep

TARGET = PROGRAMS / "attach_target"
UNHARMED = "ok, 0 interrupted"
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_scope = int(YAMA.read_text()) if YAMA.exists() else 0
IS_FILTERED = "Seccomp:\t0" not in Path("/proc/self/status").read_text()

needs_ptrace = pytest.mark.skipif(
    _scope >= (3 if os.geteuid() == 0 else 2), reason="Yama forbids ptrace"
)


def identity(user):
    return {} if user is None else {"user": user, "group": user, "extra_groups": []}


def ptagent(*arguments, program=PTAGENT, user=None, env=None, before=()):
    options = {"env": environment() | (env or {}), "timeout": 3 * PATIENCE} | identity(user)
    return attempt(*before, program, *arguments, **options)


@contextlib.contextmanager
def recording(target, *flags, before=()):
    """An `attach --duration` that has printed its URL, and lasts until it is ended."""
    words = [*before, PTAGENT, "attach", target.pid, "--listen", target.port, "--duration", "1h", *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(map(str, words), env=environment(), text=True, **pipes) as command:
        try:
            assert command.stdout.readline() == target.url + "\n", command.stderr.read()
            yield command
        finally:
            command.kill()


def sampled(target, key):
    threads = target.json("/trace")["threads"]
    return {t[key] for t in threads if any("churn_memory" in s["stack"] for s in t["samples"])}


def children_of(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False)
    return [int(word) for word in found.stdout.split()]


class Target(Host):
    """A bare program. `pid` may be changed to a descendant's; `close` still ends them all."""

    def __init__(self, command, **options):
        super().__init__(command, None, listen=None, **options)

    def close(self):
        self.pid = self.process.pid
        super().close()

    def attach(self, *flags, **options):
        result = ptagent("attach", self.pid, "--listen", "127.0.0.1:0", *flags, **options)
        assert result.returncode == 0, result.stderr
        Client.__init__(self, int(result.stdout.rsplit(":", 1)[1]))
        return result

    def detach(self, **options):
        result = ptagent("detach", self.pid, **options)
        assert (result.returncode, result.stderr) == (0, "")

    def proc(self, name):
        return Path(f"/proc/{self.pid}/{name}")

    def status(self, key):
        return re.search(rf"^{key}:\s*(\S+)", self.proc("status").read_text(), re.M)[1]

    def threads(self):
        return len(list(self.proc("task").iterdir()))

    def descriptors(self):
        return sorted(path.name for path in self.proc("fd").iterdir())

    def maps(self):
        return self.proc("maps").read_text()

    def await_sleep(self):
        wait_for_sleep(self.pid, self.pid)

    def echoes(self):
        self.tell("still here")
        return self.hear() == "still here"

    def last_words(self):
        """What an attach_target says once it is asked to end."""
        os.kill(self.pid, signal.SIGTERM)
        status = self.process.wait(PATIENCE)
        said = self.process.stdout.readline().strip()
        assert status == 0, f"status {status}: {self.process.stderr.read()}"
        return said


@pytest.fixture
def launch():
    """launch(mode, argument) starts an attach_target; command=[...] starts anything else."""
    targets = []

    def launch_target(*mode, command=None, before=(), program=TARGET, **options):
        targets.append(target := Target(command or [*before, program, *mode], **options))
        if command is None:
            assert target.hear() == "ready", target.process.stderr.read()
            if mode[0] in ("threads", "seccomp", "handler", "coroutine", "deep"):
                assert target.hear() == "started"
        return target

    yield launch_target
    for target in targets:
        target.close()
