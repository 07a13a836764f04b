"""The busy programs that the costs are measured on. Each takes the library to preload, or None."""

import contextlib
import subprocess

from harness import Host, tool
from measure import QUIET, redis_server

PYTHON = "import json\nwhile True: json.loads(json.dumps([{str(i): [i]} for i in range(999)]))"
# Keeps the copy of the stack as large as the agent's, and leaves out what the agent doesn't do.
PERF_RECORD = "record -q -N -B --no-bpf-event -e cpu-clock -F 99 --call-graph dwarf,32768".split()


def query(rows):
    return (f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows}) "
            "SELECT count(*) FROM n WHERE printf('%x', i * i) LIKE '%abc%';")


def sqlite3(library, **options):
    return contextlib.closing(Host([tool("sqlite3"), ":memory:", query(10**10)], library, **options))


def python3(library, **options):
    return contextlib.closing(Host([tool("python3"), "-c", PYTHON], library, **options))


@contextlib.contextmanager
def redis(library, **options):
    with redis_server(library, **options) as (host, address):
        load = subprocess.Popen([tool("redis-benchmark"), *address, "-n", "1000000000", "-t", "set", "-q"], **QUIET)
        try:
            yield host
        finally:
            load.kill()
            load.wait()
