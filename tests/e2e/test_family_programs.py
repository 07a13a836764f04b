"""Debian's own multi-process servers, unmodified."""

import glob
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from families import EVERY_SAMPLE, await_members, cpu_by_function, end, members, reaper, scraping, status
from harness import NOBODY, Client, attempt, free_port, tool, wait_for

UNPRIVILEGED = NOBODY if os.geteuid() == 0 else None


@pytest.fixture
def folder():
    """One that a server can use after it has dropped its privileges."""
    with tempfile.TemporaryDirectory(prefix="ptagent-test-") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def samples_of(host, pids):
    processes = status(host)["processes"]
    return sum(p["totals"]["stack_samples"] for p in processes if p["pid"] in pids)


NGINX = """
{user}
worker_processes 2;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
    fastcgi_temp_path {folder}/fastcgi; uwsgi_temp_path {folder}/uwsgi;
    scgi_temp_path {folder}/scgi;
    gzip on; gzip_comp_level 9; gzip_types *;
    server {{ listen 127.0.0.1:{port}; root {folder}; }}
}}
"""


def test_nginx_with_workers_of_another_user_across_reloads(start, folder, reaper):
    site = Client(free_port())
    user = "user nobody nogroup;" if UNPRIVILEGED else ""
    (folder / "nginx.conf").write_text(NGINX.format(user=user, folder=folder, port=site.port))
    (folder / "page").write_text(os.urandom(500_000).hex())
    host = start([tool("nginx"), "-c", folder / "nginx.conf", "-e", folder / "error.log"], **EVERY_SAMPLE)
    pid_file = folder / "nginx.pid"
    master = int(wait_for(lambda: pid_file.exists() and pid_file.read_text(), "the daemon"))
    reaper.append(master)

    def new_workers(old):
        found = members(host)
        return master in found and len(found) == 3 and not found & old and found - {master}

    def load():
        site.request("/page", headers={"Accept-Encoding": "gzip"})
        return samples_of(host, workers) >= 10

    workers = wait_for(lambda: new_workers(set()), "the master and its workers")
    deflating = 0
    with scraping(host):
        for _ in range(3):
            for worker in workers:
                reaper.append(worker)
            wait_for(load, "samples of the workers")
            os.kill(master, signal.SIGHUP)
            workers = wait_for(lambda: new_workers(workers), "new workers")
            assert cpu_by_function(host)["deflate"] > deflating
            deflating = cpu_by_function(host)["deflate"]
    end(master, signal.SIGQUIT)
    assert host.finish() == (0, "", "") and not host.is_healthy()
    assert "ptagent" not in (folder / "error.log").read_text()


def test_redis_as_a_daemon_with_a_background_save(start, folder, reaper):
    path = folder / "redis.sock"
    options = ["--port", "0", "--unixsocket", path, "--dir", folder, "--daemonize", "yes"]
    options += ["--pidfile", folder / "pid", "--enable-debug-command", "yes", "--save", ""]
    host = start([tool("redis-server"), *options], **EVERY_SAMPLE)

    def redis(*words):
        return attempt(tool("redis-cli"), "-s", path, *words).stdout

    wait_for(lambda: "PONG" in redis("ping"), "redis")
    daemon = int((folder / "pid").read_text())
    reaper.append(daemon)
    await_members(host, daemon)
    redis("debug", "populate", "300000", "key", "100")

    def save():
        redis("bgsave")
        wait_for(lambda: "rdb_bgsave_in_progress:0" in redis("info"), "the save")
        assert "rdb_last_bgsave_status:ok" in redis("info")
        await_members(host, daemon)
        return "rdbSaveRio" in cpu_by_function(host)

    with scraping(host):
        wait_for(save, "samples of the child that saves")
    assert "rdbSaveRio" not in cpu_by_function(host, f"pid={daemon}")


def test_postgresql_under_pgbench(start, folder, reaper):
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    programs = Path(found[-1] if found else pytest.skip("PostgreSQL is not installed")).parent
    data, owner = folder / "data", {"user": UNPRIVILEGED, "cwd": folder}
    made = attempt(programs / "initdb", "-N", "-U", "test", "--no-locale", data, **owner)
    assert made.returncode == 0, made.stderr
    options = ["-D", data, "-k", folder, "-h", "", "-F", "-c", "log_min_messages=fatal"]
    host = start([programs / "postgres", *options], **owner | EVERY_SAMPLE).ready()
    reach = ["-h", folder, "-U", "test"]
    wait_for(lambda: attempt(programs / "pg_isready", *reach).returncode == 0, "PostgreSQL")
    wait_for(lambda: len(members(host)) >= 5, "its background processes")

    def bench():
        done = attempt(programs / "pgbench", *reach, "-c", "4", "-t", "400", "postgres")
        assert "processed: 1600/1600" in done.stdout
        return "PostgresMain" in cpu_by_function(host)

    with scraping(host):
        assert attempt(programs / "pgbench", *reach, "-i", "postgres").returncode == 0
        wait_for(bench, "samples of the backends")
    assert "PostgresMain" not in cpu_by_function(host, f"pid={host.pid}")
    os.kill(host.pid, signal.SIGINT)
    code, _, errors = host.finish()
    assert code == 0 and "ptagent" not in errors


POOL = """
import multiprocessing, os, sys, zlib

def work(_):
    while not os.path.exists("stop"):
        zlib.compress(bytes(range(256)) * 2000, 9)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=work, args=(i,)) for i in range(3)]
    for worker in workers:
        worker.start()
    print(*(worker.pid for worker in workers), flush=True)
    for worker in workers:
        worker.join()
    print("done", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_python_multiprocessing(start, tmp_path, method):
    (tmp_path / "pool.py").write_text(POOL)
    host = start([sys.executable, "-Wignore", "pool.py", method], cwd=tmp_path, **EVERY_SAMPLE)
    workers = set(map(int, host.hear().split()))
    wait_for(lambda: members(host) >= {host.pid, *workers}, "the workers")

    def deflating(query=""):
        return cpu_by_function(host, query).get("deflate", 0)

    spent = sum(wait_for(lambda: deflating(f"pid={pid}"), "its samples") for pid in workers)
    (tmp_path / "stop").touch()
    assert host.hear() == "done"
    wait_for(lambda: not members(host) & workers, "the workers to go")
    assert deflating() >= spent
    assert host.finish() == (0, "", "")
