import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, Client, Host, free_port, tool, wait_for

# A shell starts a background job with these ignored, which every program under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session")
def public():
    """A copy of the product and the test programs that every user can read."""
    with tempfile.TemporaryDirectory(prefix="ptagent-test-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for built in [*BUILD.glob("libptagent*.so"), BUILD / "ptagent", *PROGRAMS.glob("*")]:
            if built.is_file():
                shutil.copy(built, folder)
        yield folder


@pytest.fixture
def start(public):
    """start(command, rate=500) preloads the agent; model=[options] runs it on the device model."""
    hosts = []

    def start_host(command, **options):
        hosts.append(Host(command, public / "libptagent.so", **options))
        return hosts[-1]

    yield start_host
    for host in hosts:
        host.close()


@pytest.fixture
def synthetic(public):
    """synthetic(calls=, functions=) serves the routes over made-up data of that size."""
    servers = []

    def start_server(calls, functions, under=(), user=None):
        command = [*under, public / "synthetic_server", str(calls), str(functions)]
        pipe = subprocess.PIPE
        servers.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, user=user))
        return Client(int(servers[-1].stdout.readline().rsplit(b":", 1)[1]))

    yield start_server
    for server in servers:
        server.communicate()
        assert server.returncode == 0


@pytest.fixture
def loaded_redis(start):
    """loaded_redis(**settings) is Debian's redis-server, preloaded and under redis-benchmark."""
    loads = []

    def start_redis(**options):
        port = free_port()
        command = [tool("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        command += ["--enable-debug-command", "local"]
        host = start(command, cwd="/", **options).ready()
        client = ["-h", "127.0.0.1", "-p", str(port)]
        host.command = lambda *words: subprocess.run([tool("redis-cli"), *client, *words], capture_output=True)
        wait_for(lambda: host.command("ping").returncode == 0, "redis")
        load = [tool("redis-benchmark"), *client, "-n", "20000000", "-t", "set", "-q"]
        loads.append(subprocess.Popen(load, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return host

    yield start_redis
    for load in loads:
        load.kill()
        load.wait()
