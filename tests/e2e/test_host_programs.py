"""Real programs work preloaded, and their busy processes show up."""

import contextlib
import re
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
from harness import LONG, environment, free_port, needs_perf, tool, wait_for

every_source = pytest.mark.parametrize("source", [pytest.param("perf", marks=needs_perf), "timer"])

SCRIPT = r"""
trap 'echo caught' USR1
exec 3>first 200>lock
for i in $(seq 20); do echo $i | (read n; echo $((n * n))) >&3; done
kill -USR1 $$
sort -n first | tail -1 & wait $!; echo "waited $?"
yes | head -1; echo "${PIPESTATUS[@]}"
(sleep 0.05; exit 3); echo "subshell $?"
diff <(echo a) <(sleep 0.03; echo a) && trap
(until [ -e stop ]; do for ((i = 0; i < 500; i++)); do :; done; done)
exit 7
"""

MAKEFILE = """
all: $(addsuffix .o,a b c d e f)
\t@until [ -e stop ]; do :; done; echo $(sort $^)
%.o:
\t@echo 'int $*(void) { return 1; }' | cc -x c -c -o $@ -
"""

NODE = """
const fs = require('fs'), { execSync } = require('child_process');
const { Worker } = require('worker_threads');
process.on('SIGURG', () => console.log('not ours'));
new Worker('for (let i = 0; i < 1e6; i++);', { eval: true }).on('exit', () => {
  while (!fs.existsSync('stop')) JSON.parse(JSON.stringify(process.versions));
  console.log(execSync('echo child').toString().trim());
  process.exitCode = 7;
});
"""

JAVA = """
public class Busy {
    static int overflow(int depth) { return overflow(depth + 1) + 1; }
    public static void main(String[] arguments) throws Exception {
        try { overflow(0); } catch (StackOverflowError error) { System.out.println("overflow"); }
        while (!new java.io.File("stop").exists()) System.gc();
        System.out.println(new ProcessBuilder("true").start().waitFor());
        System.exit(7);
    }
}
"""

PROGRAMS = {
    "bash": ("script", SCRIPT, ["script"], "bash"),
    "make": ("Makefile", MAKEFILE, ["-j4"], "sh"),
    "node": ("busy.js", NODE, ["busy.js"], "node"),
    "java": ("Busy.java", JAVA, ["-Xshare:auto", "-XX:TieredStopAtLevel=1", "Busy.java"], "java"),
}


def has_busy_process(host, name):
    with contextlib.suppress(OSError, AssertionError):
        processes = host.json("/status")["processes"]
        return any(p["program"] == name and p["totals"]["stack_samples"] > 9 for p in processes)


@every_source
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_real_program_behaves_as_ever(start, program, source, tmp_path):
    file, text, arguments, busy_name = PROGRAMS[program]
    if program == "java":
        tool("javac")
    command = [tool(program), *arguments]
    for folder in (tmp_path / "bare", tmp_path / "profiled"):
        folder.mkdir()
        (folder / file).write_text(text)
    (tmp_path / "bare/stop").touch()
    bare = subprocess.run(command, cwd=tmp_path / "bare", capture_output=True, text=True)
    assert bare.stdout

    host = start(command, cwd=tmp_path / "profiled", source=source, cpu_budget="20%")
    wait_for(lambda: has_busy_process(host, busy_name), f"samples of {busy_name}")
    (tmp_path / "profiled/stop").touch()
    assert host.finish() == (bare.returncode, bare.stdout, bare.stderr)


@every_source
def test_a_cpp_program_throws_on_many_threads_and_each_shows(start, public, source, tmp_path):
    host = start([public / "host_throwing"], cwd=tmp_path, source=source, cpu_budget="20%").ready()

    def throwing_threads():
        threads = host.json("/trace")["threads"]
        return [t for t in threads if any("__cxa_throw" in s["stack"] for s in t["samples"])]

    wait_for(lambda: len(throwing_threads()) == 8, "a throw on each thread")
    (tmp_path / "stop").touch()
    assert host.finish() == (0, "alive: 0\n", "")


def cpython_results(module, folder, env):
    report = folder / "results.xml"
    command = [sys.executable, "-m", "test", "--junit-xml", report, "--timeout=900", module]
    subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    return {
        case.get("name"): [e.tag for e in case if re.fullmatch("error|failure|skipped", e.tag)]
        for case in ElementTree.parse(report).iter("testcase")
    }


@pytest.mark.skipif(not LONG, reason="takes minutes; set PTAGENT_LONG_TESTS=1")
@pytest.mark.parametrize("module", ["test_os", "test_signal", "test_subprocess", "test_threading"])
def test_cpythons_own_tests_give_the_same_results(public, module, tmp_path):
    pytest.importorskip("test.test_os", reason="run deploy/install-packages long")
    bare = cpython_results(module, tmp_path, environment())
    assert len(bare) > 40
    for source in ("perf", "timer"):
        env = environment(public / "libptagent.so", source=source, listen=free_port())
        assert cpython_results(module, tmp_path, env) == bare
