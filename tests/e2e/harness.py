"""Starts programs with the agent and talks to it, as a user would."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PTAGENT_BUILD", ROOT / "build")).resolve()
PROGRAMS = BUILD / "programs"
PTAGENT = BUILD / "ptagent"
PTMODEL = BUILD / "ptmodel"
LONG = os.environ.get("PTAGENT_LONG_TESTS") == "1"
NOBODY = 65534
PATIENCE = 60  # seconds; only a failing test waits this long

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as another user")
needs_perf = pytest.mark.skipif(
    int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2,
    reason="kernel.perf_event_paranoid above 2 denies perf events to normal users",
)
needs_model = pytest.mark.skipif(not PTMODEL.exists(), reason="the device model was not built")

# Ubuntu's /usr/bin/perf refuses to work unless the running kernel's own tools are installed.
TOOL_PATH = ":".join([*map(str, Path("/usr/lib/linux-tools").glob("*")), "/usr/bin:/usr/sbin", os.environ["PATH"]])

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def attempt(*command, **options):
    """A command's completed process, with its output, whatever its status."""
    defaults = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run([str(word) for word in command], check=False, **defaults | options)


def tool(name):
    """The path of an installed program; skips the test without it."""
    path = shutil.which(name, path=TOOL_PATH)
    return path or pytest.skip(f"{name} is not installed")


def run(*command, **options):
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _ports():
    """Below the kernel's own choices, and apart for each worker, so that none is taken meanwhile."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    ports = range(20000 + worker % 24 * 500, 20500 + worker % 24 * 500)
    return itertools.islice(itertools.cycle(ports), os.getpid() % len(ports), None)


def free_port(ports=_ports()):
    for port in itertools.islice(ports, 500):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no free port")


def wait_for(condition, what):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


def wait_for_sleep(pid, tid):
    stat = Path(f"/proc/{pid}/task/{tid}/stat")
    wait_for(lambda: stat.read_text().rsplit(")", 1)[1].split()[0] == "S", "the thread to sleep")


def environment(library=None, **settings):
    """This environment with only the given settings: rate=500 is PTAGENT_RATE=500."""
    result = {k: v for k, v in os.environ.items() if not k.startswith("PTAGENT_")}
    result.update({f"PTAGENT_{k.upper()}": str(v) for k, v in settings.items() if v is not None})
    if library:
        result["LD_PRELOAD"] = str(library)
    return result


class Client:
    """The HTTP side of an agent."""

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def request(self, path, method="GET", headers=None, body=None):
        """Status, headers and body, for a failed request too."""
        request = urllib.request.Request(self.url + path, body, headers or {}, method=method)
        try:
            try:
                answer = _opener.open(request, timeout=PATIENCE)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                return answer.status, answer.headers, answer.read()
        except http.client.HTTPException as cut_off:
            raise ConnectionError(f"{path}: {cut_off!r}") from cut_off

    def get(self, path, method="GET"):
        status, _, body = self.request(path, method)
        assert 200 <= status < 300, f"{method} {path}: {status} {body!r}"
        return body

    def json(self, path, method="GET"):
        return json.loads(self.get(path, method))

    def metrics(self):
        """Values by series, as written: metrics()['name{label="value"}']."""
        lines = self.get("/metrics").decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def is_healthy(self):
        try:
            return self.request("/healthz")[0] == 200
        except OSError:
            return False

    def samples(self, query="", kind=None):
        threads = self.json(f"/trace?{query}")["threads"]
        return [s for t in threads for s in t["samples"] if kind in (None, s["kind"])]


class Host(Client):
    """A program running with the agent, in a session of its own that `close` ends."""

    def __init__(self, command, library, model=None, env=None, user=None, cwd=None, **settings):
        super().__init__(settings.pop("port", None) or free_port())
        settings.setdefault("listen", self.port)
        if model is not None:
            command, library = [PTMODEL, *model, *command], None
        identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=environment(library, **settings) | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=cwd,
            start_new_session=True,
            **identity,
        )
        self.pid = self.process.pid

    def ready(self):
        wait_for(self.is_healthy, "/healthz")
        return self

    def tell(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def hear(self):
        return self.process.stdout.readline().rstrip("\n")

    def finish(self):
        """Closes its input and waits: exit status, stdout, stderr."""
        output, errors = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, output, errors

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()


def cpu_seconds(pid):
    """User plus system time of a whole process, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)


@contextlib.contextmanager
def prometheus(agents, folder, interval="500ms"):
    """Debian's Prometheus, scraping the agents. Gives a function that answers a query."""
    job = {"job_name": "ptagent", "static_configs": [{"targets": [f"127.0.0.1:{a.port}" for a in agents]}]}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": interval}, "scrape_configs": [job]}))
    client = Client(free_port())
    command = [
        tool("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{client.port}",
    ]

    def query(expression):
        try:
            status, _, body = client.request("/api/v1/query?query=" + urllib.parse.quote(expression))
        except OSError:
            return []
        assert status != 400, body
        return json.loads(body)["data"]["result"] if status == 200 else []

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        query.pid = server.pid
        try:
            yield query
        finally:
            server.kill()
