import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, Client, Host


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
