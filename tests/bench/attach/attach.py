#!/usr/bin/env python3
"""Attaches to redis under load: the pause, the time to the first answer, and failed requests.

Usage: attach.py [BUILD_FOLDER] [ROUNDS]
Each round starts a new server, attaches to it for the first time, detaches, and attaches again.
"""

import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path


class Load(threading.Thread):
    """One client that counts up without pause, checks each reply, and notes the longest wait."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.settimeout(5)
        self.connection.connect(str(path))
        self.requests = self.failures = 0
        self.longest = 0.0
        self.done = False

    def run(self) -> None:
        while not self.done:
            start = time.perf_counter()
            self.requests += 1
            try:
                self.connection.sendall(b"INCR n\r\n")
                self.failures += self.connection.recv(64) != b":%d\r\n" % self.requests
            except OSError:
                self.failures += 1
            self.longest = max(self.longest, time.perf_counter() - start)

    def take_longest_ms(self) -> float:
        longest, self.longest = self.longest, 0.0
        return 1000 * longest


def run_round(ptagent: Path, folder: Path, figures: dict[str, list[float]]) -> Load:
    path = folder / "redis.sock"
    words = ["redis-server", "--port", "0", "--unixsocket", str(path), "--save", ""]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as redis:
        try:
            while not path.exists() and redis.poll() is None:
                time.sleep(0.01)
            time.sleep(0.05)
            (load := Load(path)).start()
            try:
                time.sleep(0.1)
                figures["no agent: slowest request"].append(load.take_longest_ms())
                for which in ("first", "again"):
                    attach_once(ptagent, redis.pid, which, load, figures)
            finally:
                load.done = True
                load.join()
        finally:
            redis.terminate()
    return load


def attach_once(
    ptagent: Path, pid: int, which: str, load: Load, figures: dict[str, list[float]]
) -> None:
    words = [str(ptagent), "attach", str(pid), "--verbose", "--listen", "127.0.0.1:0"]
    load.take_longest_ms()
    start = time.perf_counter()
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    figures[f"{which}: time to first answer"].append(1000 * (time.perf_counter() - start))
    if not (pause := re.search(r"paused for ([\d.]+) ms", result.stderr)):
        sys.exit(result.stderr)
    figures[f"{which}: thread's pause"].append(float(pause[1]))
    figures[f"{which}: slowest request"].append(load.take_longest_ms())
    subprocess.run([str(ptagent), "detach", str(pid)], check=True)


def main() -> int:
    ptagent = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve() / "ptagent"
    figures: dict[str, list[float]] = defaultdict(list)
    loads = []
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 20):
        with tempfile.TemporaryDirectory() as folder:
            loads.append(run_round(ptagent, Path(folder), figures))
    print(f"{'ms':32}{'median':>8}{'most':>8}")
    for name, values in figures.items():
        print(f"{name:32}{statistics.median(values):8.2f}{max(values):8.2f}")
    failures = sum(load.failures for load in loads)
    print(f"{failures} of {sum(load.requests for load in loads)} requests failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
