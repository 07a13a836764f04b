"""Runs shell scripts in namespaces of their own, which takes no privileges.

There the default ports are free, mounts are private, and every process ends with the script.
"""

import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, TOOL_PATH, attempt, environment, run, tool

UNSHARE = "unshare --map-user=1000 --map-group=1000 --keep-caps --net --pid --mount-proc --kill-child".split()


def run_alone(script, folder):
    """The output of a bash script that must succeed."""
    tool("ip")
    if attempt(*UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/run").returncode:
        pytest.skip("user namespaces are not allowed")
    return run(
        *[*UNSHARE, "bash", "-c", f". '{Path(__file__).with_suffix('.bash')}'\n{script}"],
        cwd=folder,
        env=environment() | {"PATH": TOOL_PATH, "PATIENCE": str(PATIENCE), "PPROF_TMPDIR": str(folder)},
        stdin=subprocess.DEVNULL,
        timeout=5 * PATIENCE,
    )
