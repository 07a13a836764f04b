"""What the benchmarks in Python share."""

import contextlib
import statistics
import subprocess
from pathlib import Path

from harness import BUILD, Host, free_port, tool, wait_for

LIBRARY = BUILD / "libptagent.so"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def preloaded(command, **options):
    return contextlib.closing(Host(command, LIBRARY, **options).ready())


def agent_seconds(pid):
    """Read from outside, so that measuring adds nothing."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    total = 0
    for task in tasks:
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith("ptagent"):
                total += int((task / "schedstat").read_text().split()[0])
    return total / 1e9


def median_and_range(values):
    """The median, and its 95% confidence interval by ranks."""
    values = sorted(values)
    skip = max(0, round(len(values) / 2 - 0.98 * len(values) ** 0.5) - 1)
    return statistics.median(values), values[skip], values[-1 - skip]


@contextlib.contextmanager
def redis_server(library=LIBRARY, **options):
    """The host, and the arguments that lead redis's clients to it."""
    port = str(free_port())
    command = [tool("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    address = ["-h", "127.0.0.1", "-p", port]
    with contextlib.closing(Host([*command, "--enable-debug-command", "local"], library, **options)) as host:
        wait_for(lambda: subprocess.run([tool("redis-cli"), *address, "ping"], **QUIET).returncode == 0, "redis")
        yield (host.ready() if library else host), address
