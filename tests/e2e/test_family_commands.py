"""ptagent run, ps and top."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest
from families import await_members, clan, make_work, names, own_network, reaper, status
from harness import NOBODY, PATIENCE, Host, environment, free_port, tool, wait_for


@pytest.fixture
def ptagent(public):
    def run(*words, env=None, **options):
        command = [str(word) for word in (public / "ptagent", *words)]
        options |= {"capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(command, env=environment() | (env or {}), **options)

    return run


@pytest.fixture
def launch(public):
    """Starts `ptagent run WORDS`, and returns the host at the URL that it printed."""
    hosts = []

    def start(*words):
        hosts.append(host := Host([public / "ptagent", "run", *words], None, listen=None))
        host.url = re.fullmatch(r"ptagent: (\S+)\n", host.process.stderr.readline())[1]
        return host

    yield start
    for host in hosts:
        host.close()


def test_run_becomes_the_program_and_prints_a_url_that_answers(launch, public):
    host = launch("--listen", "0", "--", public / "clan", "say=self", "hold")
    assert host.request("/status")[0] == 200 and names(host, 1) == {"self": host.pid}
    os.kill(host.pid, signal.SIGINT)
    assert host.finish() == (-signal.SIGINT, "", "")


def test_run_passes_on_the_exit_status_and_speaks_once(ptagent):
    port = free_port()
    ran = ptagent("run", "--listen", port, "sh", "-c", "env; sleep 0.1; exit 7")
    assert (ran.returncode, ran.stderr) == (7, f"ptagent: http://127.0.0.1:{port}\n")
    assert "PTAGENT_ANNOUNCE" not in ran.stdout


def test_the_url_holds_across_exec_and_daemonizing(launch, public, own_network, reaper):
    script = f"exec {public}/clan fork session say=daemon hold end exit"
    with socket.create_server(("127.0.0.1", 7426)):
        host = launch("sh", "-c", script)
    daemon = names(host, 1)["daemon"]
    reaper.append(daemon)
    assert not host.url.endswith(":7426")
    await_members(host, daemon)


def test_run_inside_a_family_joins_it(start, public):
    script = f"read x; {public}/ptagent run {public}/clan say=inner hold; :"
    host = start(["sh", "-c", script]).ready()
    host.tell("")
    await_members(host, host.pid, names(host, 1)["inner"])
    assert host.process.stderr.readline() == f"ptagent: {host.url}\n"


def test_run_writes_one_file_for_children_that_change_directory(ptagent, public, tmp_path):
    (tmp_path / "inner").mkdir()
    script = f"cd inner; {public}/clan work=a; exec {public}/clan work=b"
    ran = ptagent("run", "--listen", "0", "-o", "out.folded", "sh", "-c", script, cwd=tmp_path)
    assert ran.returncode == 0 and not list((tmp_path / "inner").iterdir())
    assert {"work_a", "work_b"} <= set(re.findall(r"work_.", (tmp_path / "out.folded").read_text()))


@pytest.mark.parametrize(
    "flags, said",
    [
        (["--rate", "fast"], "valid values"),
        (["--token-file", "/nonexistent/token"], "token file"),
        (["--scrape-token-file", "/dev/null"], "token file"),
        (["-o", "out.unknown"], ".folded"),
        (["-o", "/nonexistent/out.json"], "No such file"),
        (["-o", "perf.data", "--source", "timer"], "needs Intel PT"),
        (["--log", "/nonexistent/log"], "No such file"),
        (["--listen", "unix:/nonexistent/socket"], "PTAGENT_LISTEN"),
    ],
)
def test_run_refuses_a_wrong_setting_before_the_program_starts(ptagent, flags, said, tmp_path):
    ran = ptagent("run", "--listen", "0", *flags, "--", "echo", "ran", cwd=tmp_path)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert said in ran.stderr


def test_run_refuses_a_taken_port(ptagent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = ptagent("run", "--listen", taken.getsockname()[1], "echo", "ran")
    assert (ran.returncode, ran.stdout) == (2, "") and "already in use" in ran.stderr


@pytest.mark.skipif(os.path.exists("/sys/devices/intel_pt"), reason="this machine has Intel PT")
def test_run_refuses_a_source_that_the_machine_lacks(ptagent):
    ran = ptagent("run", "--listen", "0", "--source", "intel_pt", "echo", "ran")
    assert (ran.returncode, ran.stdout) == (2, "") and "Intel PT" in ran.stderr


def test_run_refuses_programs_that_cannot_load_the_agent(ptagent, public, tmp_path):
    narrow, script = tmp_path / "narrow", tmp_path / "script"
    header = b"\x7fELF\x01\x01\x01" + bytes(9) + b"\x02\x00\x03\x00\x01"
    narrow.write_bytes(header.ljust(52, b"\0"))
    script.write_text(f"#! {public}/clan_static\n")
    for path in (narrow, script):
        path.chmod(0o755)
    path = {"PATH": f"/nonexistent:{public}"}
    for program, said, code in [
        ("clan_static", "statically linked", 126),
        ("clan_musl", "musl", 126),
        (narrow, "32-bit", 126),
        (script, "clan_static is statically linked", 126),
        ("absent", "No such file", 127),
    ]:
        ran = ptagent("run", "--listen", "0", program, env=path)
        assert ran.returncode == code and said in ran.stderr


def test_run_refuses_a_setuid_program(ptagent, public, tmp_path):
    if os.geteuid() != 0 or os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("needs root and a file system that honours setuid")
    program = shutil.copy(public / "clan", tmp_path)
    os.chown(program, NOBODY, NOBODY)
    os.chmod(program, 0o4755)
    ran = ptagent("run", "--listen", "0", program)
    assert ran.returncode == 126 and "setuid" in ran.stderr and "attach" in ran.stderr


def test_run_keeps_what_was_preloaded(ptagent, public):
    old = {"LD_PRELOAD": "libm.so.6 libz.so.1"}
    ran = ptagent("run", "--listen", "0", "printenv", "LD_PRELOAD", env=old)
    assert ran.stdout == f"libm.so.6:libz.so.1:{public}/libptagent.so\n"


def test_run_puts_address_sanitizer_first(ptagent, public):
    ran = ptagent("run", "--listen", "0", public / "clan_asan", "say=ran")
    assert ran.returncode == 0 and ran.stdout.startswith("ran")


@pytest.fixture
def pair(clan, own_network):
    host = clan(f"fork user={NOBODY} job=b say=b hold end hold")
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, host.pid, worker, worker)
    return host, worker


def test_ps_lists_what_the_user_may_see(ptagent, pair):
    host, worker = pair
    source = status(host)["source"]
    assert [line.split() for line in ptagent("ps").stdout.splitlines()] == [
        ["PID", "PROGRAM", "USER", "SOURCE", "URL"],
        *sorted(
            [
                [f"{host.pid}*", "clan", "root", source, host.url],
                [str(worker), "clan", "nobody", source, host.url],
            ],
            key=lambda row: int(row[0].rstrip("*")),
        ),
    ]
    (own,) = json.loads(ptagent("ps", "--json", user=NOBODY).stdout)["agents"]
    assert (own["pid"], own["server"], own["uid"]) == (worker, host.pid, NOBODY)
    assert json.loads(ptagent("ps", "--json", user=NOBODY - 1).stdout)["agents"] == []


def order_of_work(table):
    return "".join(re.findall(r" work_(.) ", table))


def test_top_prints_a_plain_table_without_a_terminal(ptagent, pair):
    host, worker = pair
    for words, order in [
        ([], "ba"),
        ([worker], "ba"),
        (["--sort", "NAME", host.pid], "ab"),
        (["--only", host.pid], "a"),
        (["--seconds", "1 min", "--limit", "1"], "b"),
    ]:
        shown = ptagent("top", *words)
        assert order_of_work(shown.stdout) == order and "\033" not in shown.stdout, shown.stderr


def test_top_says_what_is_wrong(ptagent, clan, own_network):
    assert "no agent" in ptagent("top").stderr
    for _ in range(2):
        clan("hold").ready()
    for words, code, said in [
        ([], 1, "several"),
        ([os.getpid()], 1, "no agent answers"),
        (["x"], 2, "no PID"),
        (["--sort", "size"], 2, "cpu_self"),
    ]:
        shown = ptagent("top", *words)
        assert shown.returncode == code and said in shown.stderr


def test_top_uses_a_token(ptagent, clan, own_network, tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbf# for top\r\nsecret\r\n")
    port = free_port()
    clan("hold", port=port, listen=f"0.0.0.0:{port}", token_file=token).ready()
    assert "FUNCTION" in ptagent("top", "--token-file", token).stdout


@pytest.fixture
def terminal(public, tmp_path):
    """Runs `ptagent top` in tmux, between two listings of the terminal's modes."""

    class Terminal:
        def tmux(self, *words):
            command = [tool("tmux"), "-f", "/dev/null", "-S", tmp_path / "tmux", *words]
            return subprocess.run(command, capture_output=True, text=True, env=environment()).stdout

        def top(self, words):
            script = f"trap : INT; stty -g; {public}/ptagent top {words}; echo ended $?; stty -g; cat"
            self.tmux("new-session", "-d", "-x", "120", "-y", "30", "sh", "-c", script)

        def shows(self, condition, what):
            wait_for(lambda: condition(self.tmux("capture-pane", "-p")), what)

        def quit(self, key):
            self.tmux("send-keys", key)
            self.shows(lambda screen: len(screen.split()) == 4, "the shell's screen")
            before, *ended, after = self.tmux("capture-pane", "-p").split()
            assert ended == ["ended", "0"] and before == after

    yield (made := Terminal())
    made.tmux("kill-server")


def test_top_in_a_terminal(terminal, pair):
    host, _ = pair
    terminal.top(f"--seconds 0 {host.pid}")
    terminal.shows(lambda screen: order_of_work(screen) == "ba" and host.url in screen, "the table")
    terminal.tmux("send-keys", "a")
    terminal.shows(lambda screen: order_of_work(screen) == "ab" and "by name" in screen, "the order")
    terminal.tmux("send-keys", "p")
    terminal.shows(lambda screen: order_of_work(screen) == "a", "one process")
    terminal.quit("q")


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_top_says_that_it_waits_for_a_stopped_program_and_still_quits(terminal, clan, key):
    host = clan("hold").ready()
    terminal.top(f"--interval 0.1 {host.pid}")
    terminal.shows(lambda screen: host.url in screen, "the table")
    os.kill(host.pid, signal.SIGSTOP)
    terminal.shows(lambda screen: "waiting for the agent" in screen, "the notice")
    terminal.quit(key)
