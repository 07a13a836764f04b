"""Settings as the host and the docs see them."""

import re
import socket
import subprocess

import pytest
from harness import PTAGENT, ROOT, environment


def settings_table():
    text = subprocess.check_output([PTAGENT, "run", "--help"], text=True)
    rows = re.findall(r"^  --(\S+) +(.*)\n {20,}(.*?)(?:; default (.*))?$", text, re.M)
    return [
        f"| `PTAGENT_{flag.upper().replace('-', '_')}` | {meaning} | {values} | "
        f"{f'`{default}`' if default else 'unset'} |"
        for flag, meaning, values, default in rows
    ]


def test_the_docs_list_every_setting_as_the_code_has_it():
    lines = (ROOT / "docs/settings.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("| `PTAGENT_")] == settings_table()
    assert len(settings_table()) >= 17


@pytest.mark.parametrize(
    "setting, remedy",
    [
        ({"source": "dtrace"}, "auto, intel_pt, perf, timer"),
        ({"memory": "lots"}, "8M to 64G"),
        ({"listen": "0.0.0.0:1"}, "PTAGENT_TOKEN_FILE"),
    ],
)
def test_a_wrong_setting_costs_one_line_and_the_host_runs(public, setting, remedy):
    env = environment(public / "libptagent.so", **setting)
    done = subprocess.run(["sh", "-c", "echo out; exit 3"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "out\n")
    assert remedy in done.stderr and done.stderr.count("\n") == 1


def test_a_taken_port_costs_one_line_and_the_host_runs(start):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        host = start(["cat"], port=stranger.getsockname()[1])
        line = host.process.stderr.readline()
    assert str(host.port) in line and "PTAGENT_LISTEN" in line
    host.tell("still here")
    assert host.finish() == (0, "still here\n", "")
