"""The host's output, status, signals and descriptors are the same with and without the agent.

The cases are in tests/programs/host. Each runs bare and under every source, and stops at meeting
points, where the test makes sure that the agent is really at work."""

import concurrent.futures
import contextlib
import http.client
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import (
    BUILD,
    LONG,
    ROOT,
    Host,
    environment,
    needs_model,
    needs_perf,
    needs_root,
    tool,
    wait_for,
)

SOURCES = [
    pytest.param("perf", marks=needs_perf),
    "timer",
    pytest.param("intel_pt", marks=needs_model),
]
every_source = pytest.mark.parametrize("source", SOURCES)
native_sources = pytest.mark.parametrize("source", SOURCES[:2])


class Run:
    """One run of a case. `at` maps a meeting point to what the test does there."""

    def __init__(self, public, case, library, at=None, env=None, **settings):
        self.agent_expected = "libptagent" in library
        self.at = at or {}
        self.met = []
        with contextlib.ExitStack() as self.cleanup:
            self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o777)
            self.log = self.folder / "log"
            self.host = Host(
                [public / "host_cases", *case.split()],
                library,
                cwd=self.folder,
                env=env,
                log=self.log,
                **settings,
            )
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                ending = pool.submit(self.host.finish)
                try:
                    wait_for(lambda: self.attend() or ending.done(), f"the end of {case}")
                    self.outcome = ending.result()
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(self.host.pid, signal.SIGKILL)
            self.host.close()

    def attend(self):
        for place in self.folder.iterdir():
            if place.is_dir() and place.name not in self.met:
                if self.agent_expected:
                    self.visit(place.name)
                self.met.append(place.name)
                place.with_suffix(".done").touch()

    def visit(self, name):
        if name.startswith("work_"):
            wait_for(lambda: self.has_seen(name), f"samples in {name}")
        if name == "healthy":
            self.host.ready()
        if name in self.at:
            self.at[name](self)

    def has_seen(self, function):
        assert self.host.process.poll() in (None, 0), "the host died"
        with contextlib.suppress(OSError, AssertionError):
            rows = self.host.json("/functions")["functions"]
            return any(row["function"] == function and row["cpu_total_ns"] for row in rows)

    def connect(self, request=b""):
        client = self.cleanup.enter_context(socket.create_connection(("127.0.0.1", self.host.port)))
        client.sendall(request)
        return client


_bare_outcomes = {}


@pytest.fixture
def same(public):
    """same(case, source) runs the case both ways, compares, and returns the outcome."""

    def compare(case, source, at=None, env=None, status=0, preload="", complaint="", **settings):
        env = dict(env or {})
        if source == "intel_pt":
            env["CASE_PERCENT"] = "5"
            settings["model"] = []
        key = (case, preload, *env.items())
        if key not in _bare_outcomes:
            _bare_outcomes[key] = Run(public, case, preload, env=env)
        bare = _bare_outcomes[key]
        assert bare.outcome[0] == status and bare.outcome[2] == "", bare.outcome
        settings = {"rate": 1000, "cpu_budget": "50%"} | settings
        library = f"{public}/libptagent.so {preload}"
        run = Run(public, case, library, at, env, source=source, **settings)
        assert re.fullmatch(complaint, run.outcome[2]), run.outcome
        assert run.outcome[:2] == bare.outcome[:2]
        assert run.met == bare.met
        return run.outcome[1]

    return compare


def logged(text):
    def check(run):
        wait_for(lambda: run.log.exists() and text in run.log.read_text(), f"'{text}' in the log")

    return {"wait_for_log": check}


def reasons(run):
    processes = run.host.json("/status")["processes"]
    return {reason["source"]: reason for process in processes for reason in process["reasons"]}


PLAIN_CASES = """
    forks_a_thousand_times forks_while_the_agent_loads forks_in_a_constructor
    works_in_a_forked_child forks_from_a_thread becomes_a_daemon spawns execs clones_by_system_call
    frees_its_environment
    runs_a_child_on_the_same_port ends_main_first ends_at_any_moment
    fails_to_exec_while_the_agent_starts
    closes_and_reuses_descriptors closes_a_pipe_after_fork holds_a_lock
    reads_its_signals waits blocks_everything_and_waits claims_every_signal
    resets_the_hidden_signal gets_a_stray_signal runs_coroutines runs_on_a_tiny_stack
    has_a_tiny_signal_stack works_on_a_signal_stack has_a_thread_of_least_size
    makes_user_namespaces joins_namespaces locks_all_memory
    has_names_of_its_own throws_on_many_threads
""".split()


@every_source
@pytest.mark.parametrize("case", PLAIN_CASES)
def test_nothing_changes_for_a_host_that(same, case, source):
    same(case, source)


@every_source
def test_a_large_process_can_fork_while_sampled(same, source):
    same("forks_when_large", source, env={"CASE_PERCENT": "2400"} if LONG else None)


@every_source
def test_main_may_leave_before_the_agent_has_started(same, source):
    assert "buffered output" in same("ends_main_first at_once", source)


@every_source
def test_exit_does_not_wait_for_a_stalled_client(same, source):
    def stall(run):
        run.connect(b"GET /debug/pprof/profile?seconds=300 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        run.connect(b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n").recv(1)
        run.connect(b"GET /metr")

    same("exits_under_a_stalled_client", source, {"stall": stall}, status=42)


@native_sources
def test_closed_standard_descriptors_stay_the_hosts(same, source):
    """Not on the model: Valgrind takes descriptor 2 for its log when it starts without one."""
    same("starts_without_standard_descriptors", source, status=5)


def test_a_complaint_never_lands_in_a_file_that_took_stderrs_place(same):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        same("reuses_stderr", "timer", logged("stepping aside"), port=port, complaint=".*\n?")


@every_source
def test_threads_and_idle_clients_take_none_of_the_hosts_descriptors(same, source):
    def crowd(run):
        for _ in range(100):
            run.connect()

    assert "opened 61" in same("has_many_threads_and_few_descriptors", source, {"crowd": crowd})


@every_source
def test_a_client_that_hangs_up_raises_no_sigpipe(same, source):
    def hang_up(run):
        for linger in [0, 1] * 10:
            client = run.connect(b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", linger, 0))
            client.close()
        run.host.get("/trace")

    same("is_hung_up_on", source, {"hang_up": hang_up})


def test_a_thread_that_blocks_the_timers_signal_is_left_alone_and_reported(same):
    def is_reported(run):
        wait_for(lambda: "blocks" in reasons(run).get("timer", {}).get("cause", ""), "the reason")

    same("blocks_the_hidden_signal", "timer", {"blocked": is_reported})


def rights(task):
    lines = (task / "status").read_text().splitlines()
    return [line for line in lines if re.match("Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp", line)]


def has_the_hosts_rights(run):
    main = Path(f"/proc/{run.host.pid}")
    tasks = list((main / "task").iterdir())
    assert len(tasks) > 1
    for task in tasks:
        assert rights(task) == rights(main)


@needs_root
@every_source
@pytest.mark.parametrize(
    "case",
    """drops_privileges keeps_capabilities_then_sets_its_group drops_capabilities
    changes_ids_by_system_call enters_a_jail enters_a_jail_at_once""".split(),
)
def test_no_agent_thread_keeps_the_rights_of_a_host_that(same, case, source):
    same(case, source, {"work_after": has_the_hosts_rights})


@needs_root
@every_source
def test_a_passing_change_of_user_does_not_restart_the_agent(same, source):
    threads = []

    def note_threads(run):
        threads.append(sorted(os.listdir(f"/proc/{run.host.pid}/task")))

    at = {"work_before": note_threads, "work_after": note_threads}
    same("switches_user_for_each_request", source, at)
    assert threads[0] == threads[1]


@needs_root
def test_setpriv_and_unshare_work(start):
    command = [tool("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    assert start([*command, "id", "-u"]).finish() == (0, "65534\n", "")
    command = [tool("unshare"), "--user", "--map-root-user", "--mount", "--pid", "--fork"]
    bare = subprocess.run([*command, "id", "-u"], capture_output=True, text=True)
    assert start([*command, "id", "-u"]).finish() == (bare.returncode, bare.stdout, bare.stderr)


def test_sampling_goes_on_without_locked_memory(same):
    same("has_no_memory_to_lock", "auto")


def test_the_agent_steps_aside_when_address_space_is_short(same):
    same("has_little_address_space", "auto", logged("ulimit -v"))


@pytest.mark.parametrize(
    "case", ["inherits_a_denying_filter", "inherits_a_killing_filter", "adds_a_killing_filter"]
)
def test_the_timer_takes_over_in_a_host_that(same, case):
    def uses_the_timer(run):
        has_the_hosts_rights(run)
        assert run.host.json("/status")["source"] == "timer"
        reason = reasons(run)["perf"]
        assert "seccomp" in reason["cause"] + reason["remedy"]

    same(case, "auto", {"work_after": uses_the_timer})


@pytest.mark.parametrize("kind", ["sockets", "netlink"])
def test_the_agent_steps_aside_for_a_filter_that_kills_a_call_it_needs(same, kind):
    same(f"inherits_a_filter_against_{kind}", "auto", logged("for calling socket"))


def ask_everything(run):
    """Some requests may be refused, or cut short."""
    paths = "/ /status /metrics /functions /counters /trace /trace?format=perfetto /profile"
    for path in [*paths.split(), "/profile?format=svg", "/debug/pprof/profile?seconds=0.1"]:
        with contextlib.suppress(OSError, http.client.HTTPException):
            run.host.request(path, headers={"Accept-Encoding": "gzip"})


@native_sources
def test_the_agent_makes_only_the_system_calls_that_it_lists(same, source, tmp_path):
    at = {"ask_everything": ask_everything}
    same("allows_only_the_listed_calls", source, at, output=tmp_path / "trace.json")


def test_the_manual_lists_those_system_calls():
    table = re.findall(r"[A-Z]\((\w+)\),", (ROOT / "agent/stub/calls.c").read_text())
    manual = (ROOT / "docs/host-safety.md").read_text().partition("## System calls")[2]
    rows = [line for line in manual.splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(table)


@every_source
def test_running_out_of_memory_is_survived_and_counted(same, source):
    if source == "intel_pt" and not LONG:
        pytest.skip("takes long on the model; set PTAGENT_LONG_TESTS=1")

    def exhaust(run):
        def has_run_out():
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                list(pool.map(ask_everything, [run] * 8))
            with contextlib.suppress(OSError, AssertionError, http.client.HTTPException):
                status = run.host.json("/status")
                assert status["cost"]["heap_bytes"] <= 8 << 20
                return status["losses"]["failed_allocations"]

        wait_for(has_run_out, "a failed allocation")

    same("has_ever_new_stacks", source, {"exhaust": exhaust}, memory="8M", cpu_budget="100%")


@native_sources
def test_attaching_and_detaching_leaves_nothing_behind(public, source):
    cycles = {"CASE_PERCENT": "5000"} if LONG else {}
    command = [public / "host_cases", "attaches_itself", public / "libptagent.so"]
    with contextlib.closing(Host(command, None, env=cycles, source=source)) as host:
        status, output, errors = host.finish()
    assert (status, errors) == (0, "") and "descriptors: 0 1 2\n" in output


def test_the_agent_steps_aside_for_a_malloc_without_locks(start, public, tmp_path):
    host = start([public / "host_own_malloc"], log=tmp_path / "log", output=tmp_path / "trace")
    assert host.finish() == (0, "", "")
    assert "own malloc" in (tmp_path / "log").read_text()


def test_two_copies_of_the_stub_make_one_agent(public, tmp_path):
    copy = shutil.copy(public / "libptagent.so", tmp_path)
    with contextlib.closing(Host(["cat"], f"{public}/libptagent.so {copy}")) as host:
        tasks = Path(f"/proc/{host.ready().pid}/task").iterdir()
        assert [(task / "comm").read_text() for task in tasks].count("ptagent\n") == 1
        assert host.finish() == (0, "", "")


def test_a_wrong_setting_costs_one_line_and_no_sigpipe(start, public):
    status, output, errors = start(["echo", "hello"], rate="fast").finish()
    assert (status, output) == (0, "hello\n") and re.fullmatch("ptagent: .*RATE.*\n", errors)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as broken:
        env = environment(public / "libptagent.so", rate="fast")
        assert subprocess.run(["true"], env=env, stderr=broken).returncode == 0


def test_the_core_is_found_when_installed_and_missed_aloud_otherwise(public, tmp_path):
    library = shutil.copy(public / "libptagent.so", tmp_path)
    with contextlib.closing(Host(["cat"], library)) as host:
        assert "libptagent-core.so" in host.process.stderr.readline()
        assert host.finish() == (0, "", "")
    (tmp_path / "ptagent").mkdir()
    shutil.copy(public / "libptagent-core.so", tmp_path / "ptagent")
    with contextlib.closing(Host(["cat"], "./libptagent.so", cwd=tmp_path)) as host:
        assert host.ready().finish() == (0, "", "")


@native_sources
def test_the_agent_makes_no_call_under_a_filter_that_allows_next_to_nothing(same, source):
    same("allows_next_to_nothing", source, status=3)


@native_sources
def test_strict_seccomp_mode_works(same, source):
    if "Seccomp:\t0" not in Path("/proc/self/status").read_text():
        pytest.skip("strict mode can't be entered under a filter")
    same("enters_strict_mode", source, status=3)


@native_sources
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
@pytest.mark.parametrize("case", ["works_in_a_forked_child", "forks_while_the_agent_loads"])
def test_another_allocator_works(same, case, allocator, source):
    path = Path("/usr/lib/x86_64-linux-gnu", allocator)
    if not path.exists():
        pytest.skip(f"{allocator} is not installed")
    same(case, source, preload=str(path))


@native_sources
def test_address_sanitizer_works_when_it_is_preloaded_first(public, source):
    libraries = subprocess.check_output(["ldd", public / "host_asan"], text=True)
    runtime = re.search(r"=> (\S*asan\S*)", libraries)
    library = f"{runtime[1] if runtime else ''} {public}/libptagent.so"
    with contextlib.closing(Host([public / "host_asan"], library, source=source)) as host:
        wait_for(host.ready().samples, "a sample")
        assert host.finish() == (0, "", "")


@every_source
def test_numbers_keep_their_points_in_a_comma_locale(same, source, public):
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("the locales package is not installed")
    if not (public / "de_DE").exists():
        subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", public / "de_DE"], check=True)

    def read_numbers(run):
        assert any(value % 1 for value in run.host.metrics().values())
        assert run.host.json("/status")["processes"]

    env = {"LOCPATH": str(public)}
    assert "1,5 de_DE" in same("writes_commas", source, {"read_numbers": read_numbers}, env)


def test_the_stub_needs_only_libc_and_exports_only_its_own_and_libcs_names():
    def names(library):
        listing = subprocess.check_output([tool("nm"), "-D", "--defined-only", library], text=True)
        return {line.split()[-1].split("@")[0] for line in listing.splitlines()}

    libraries = subprocess.check_output(["ldd", BUILD / "libptagent.so"], text=True)
    (libc,) = re.findall(r"=> (\S+)", libraries)
    assert "libc.so" in libc
    assert all(n.startswith("ptagent_") for n in names(BUILD / "libptagent.so") - names(libc))


def test_a_child_survives_where_memory_files_are_too_large(start, public):
    script = "import os; input(); os.fork() or (print('forked', flush=True), input(), os._exit(0)); print(os.wait()[1])"
    command = [tool("prlimit"), "--fsize=4096", "/usr/bin/python3", "-c", script]
    host = start(command).ready()
    host.tell("")
    assert host.hear() == "forked"
    wait_for(lambda: len(host.json("/status")["processes"]) == 2, "the child's agent")
    host.tell("")
    assert host.finish() == (0, "0\n", "")
