"""Targets in containers, and those of other users."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from attaching import TARGET, UNHARMED, children_of, identity, launch, needs_ptrace, ptagent  # noqa: F401
from harness import NOBODY, PATIENCE, PTAGENT, needs_root, tool, wait_for

pytestmark = needs_ptrace

# Makes the folder the root, with nothing in it but the program, libc, the loader and /proc.
ENTER = """
mount --bind "$0" "$0" && cd "$0" && mount -t proc proc proc && ip link set lo up &&
exec chroot . /attach_target "$@"
"""


@pytest.fixture
def contain(launch, public):
    """contain(mode, user) starts a target in its own mount, PID, network and user namespaces."""

    def start(mode, user=None):
        root = public / f"root-{os.getpid()}"
        if not root.exists():
            (root / "proc").mkdir(parents=True)
            (root / "tmp").mkdir()
            (root / "tmp").chmod(0o777)
            shutil.copy(public / "attach_target", root)
            libraries = subprocess.check_output(["ldd", root / "attach_target"], text=True)
            for path in re.findall(r"(/\S+) \(", libraries):
                (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, root / path[1:])
        unshare = [tool("unshare"), "--map-root-user", "--mount", "--net", "--pid", "--fork"]
        if subprocess.run([*unshare, "--mount-proc", "true"], **identity(user)).returncode:
            pytest.skip("user namespaces are not allowed here")
        env = {"PATH": f"{Path(tool('ip')).parent}:/usr/bin:/usr/sbin"}
        target = launch(command=[*unshare, "sh", "-c", ENTER, root, mode], user=user, env=env)
        assert target.hear() == "ready", target.process.stderr.read()
        (target.pid,) = children_of(target.pid)
        return target

    return start


def names_in(trace):
    return {name for t in trace["threads"] for s in t["samples"] for name in s["stack"]}


@pytest.mark.parametrize(
    ("owner", "attacher"),
    [
        (None, None),
        pytest.param(NOBODY, None, marks=needs_root),
        pytest.param(NOBODY, NOBODY, marks=needs_root),
    ],
)
def test_container_without_our_files_is_reached_by_the_printed_command(
    contain, public, owner, attacher
):
    target = contain("malloc", owner)
    who = {"program": public / "ptagent", "user": attacher}
    for _ in range(2):
        command = shlex.split(target.attach(**who).stderr.split("reach it with: ")[1])

        def trace(command=command):
            quiet = [*command, "-sS", "--noproxy", "*"]
            answer = subprocess.check_output(quiet, timeout=PATIENCE, **identity(attacher))
            return json.loads(answer)

        wait_for(lambda: "churn_memory" in names_in(trace()), "named samples")
        target.detach(**who)
    assert len(re.findall(r"r-xp.*memfd:libptagent", target.maps())) == 2  # stub and core, once
    assert target.last_words() == UNHARMED


@needs_root
@pytest.mark.parametrize("maps_root", [False, True])
def test_user_namespace_alone_needs_a_way_in_only_if_root_is_a_stranger(launch, public, maps_root):
    unshare = [tool("unshare"), "--user"]
    if subprocess.run([*unshare, "true"], **identity(NOBODY)).returncode:
        pytest.skip("user namespaces are not allowed here")
    script = 'echo made; read mapped; exec "$0" read'
    target = launch(command=[*unshare, "sh", "-c", script, public / "attach_target"], user=NOBODY)
    assert target.hear() == "made"
    for name in ("uid_map", "gid_map"):
        target.proc(name).write_text(f"1000 {NOBODY} 1\n" + "0 0 1\n" * maps_root)
    target.tell("")
    assert target.hear() == "ready"
    hint = target.attach().stderr
    assert (target.request("/trace")[0], bool(hint)) == ((200, False) if maps_root else (403, True))
    if hint:
        command = shlex.split(hint.split("reach it with: ")[1])
        assert "threads" in json.loads(subprocess.check_output([*command, "-sS", "--noproxy", "*"]))


@needs_root
def test_detach_leaves_a_descendants_agent_at_the_same_address_of_another_network(launch):
    if subprocess.run([tool("unshare"), "--net", "true"]).returncode:
        pytest.skip("network namespaces are not allowed here")
    inside = f'{tool("ip")} link set lo up && exec "$0" nanosleep'
    script = f'''{tool("unshare")} --net sh -c '{inside}' "$0" & exec "$0" read'''
    target = launch(command=["sh", "-c", script, TARGET])
    assert [target.hear(), target.hear()] == ["ready"] * 2
    (child,) = children_of(target.pid)
    target.attach()
    assert ptagent("attach", child, "--listen", target.port).stdout == target.url + "\n"
    target.detach()
    assert ptagent("detach", child).returncode == 0


def test_recording_of_a_container_is_written_outside(contain, tmp_path):
    target = contain("malloc")
    target.attach("--duration", "1s", "--rate", 999, "-o", tmp_path / "trace.json")
    assert "churn_memory" in names_in(json.loads((tmp_path / "trace.json").read_text()))


def test_socket_path_in_a_container_is_printed_as_seen_from_here(contain):
    target = contain("read")
    result = ptagent("attach", target.pid, "--listen", f"unix:/tmp/{target.pid}.sock")
    url = result.stdout.strip()
    assert (url, result.stderr) == (f"unix:/proc/{target.pid}/root/tmp/{target.pid}.sock", "")
    curl = ["curl", "-fsS", "--unix-socket", url[5:], "http://localhost/status"]
    assert json.loads(subprocess.check_output(curl))["program"] == "attach_target"


def test_token_file_must_be_among_the_containers_files(contain, tmp_path):
    target = contain("read")
    (tmp_path / "token").write_text("a-token-of-ample-length\n")
    result = ptagent("attach", target.pid, "--token-file", tmp_path / "token")
    assert result.returncode == 1 and f"/proc/{target.pid}/root/" in result.stderr
    inside = shutil.copy(tmp_path / "token", target.proc("root/tmp"))
    target.attach("--token-file", inside)


@needs_root
def test_root_attaches_another_user_who_cannot_read_our_files(launch, public, tmp_path):
    tmp_path.chmod(0o700)
    for path in [PTAGENT, *public.glob("libptagent*.so")]:
        shutil.copy(path, tmp_path)
    target = launch("malloc", program=public / "attach_target", user=NOBODY)
    target.attach(program=tmp_path / "ptagent")
    assert "memfd:libptagent-core.so" in target.maps()
    wait_for(lambda: "churn_memory" in names_in(target.json("/trace")), "named samples")
    target.detach()
    assert target.last_words() == UNHARMED


@needs_root
@pytest.mark.parametrize(("own_filter", "status"), [(["read"], 0), (["seccomp", "kill-socket"], 1)])
def test_inside_a_container_only_its_own_filter_is_trusted(launch, own_filter, status):
    unshare = [tool("unshare"), "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("PID namespaces are not allowed here")
    confine = [TARGET, "confine", "deny-perf"]
    shell = ["sh", "-c", '"$@"; :', "sh"]  # stays as the first process; the target is the second
    target = launch(command=[*unshare, *confine, *shell, TARGET, *own_filter])
    assert [target.hear(), target.hear()] == ["ready", "ready"]
    assert own_filter == ["read"] or target.hear() == "started"
    (first,) = children_of(target.pid)
    inside = [tool("nsenter"), "-t", first, "--pid", "--mount", *confine]
    result = ptagent("attach", 2, "--listen", "127.0.0.1:0", before=inside)
    assert result.returncode == status, result.stderr
    assert not status or "might kill it" in result.stderr
    assert target.echoes()
