"""Names of real programs' code, as the agent gives them."""

import re
import subprocess
from pathlib import Path

from harness import run, tool, wait_for

SCRIPT = """
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
function serve() { return fib(25); }
for (;;) serve();
"""
JAVA = """
public class Busy {
    static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    public static void main(String[] words) {
        System.out.println(fib(35));
        while (fib(25) > 0);
    }
}
"""
LIBRARY = """
namespace net {
static inline __attribute__((always_inline)) void mix(volatile long &sum) {
    for (int i = 0; i < 100000; i++) sum = sum * 3 + i;
}
__attribute__((noinline)) static void NAME(long) { volatile long sum = 0; mix(sum); }
}
extern "C" void run(long n) { for (;;) net::NAME(n++); }
"""
PROGRAM = 'extern "C" void run(long); int main(int count, char **) { run(count); }'


def stacks_through(host, name):
    stacks = [s["stack"] for s in host.samples("limit=100000", "stack")]
    return [stack for stack in stacks if any(name in frame for frame in stack)]


def wait_for_stacks(host, name, count):
    wait_for(lambda: len(stacks_through(host, name)) >= count, f"stacks through {name}")


def build(folder, output, source, *flags):
    command = [tool("g++"), "-O2", "-x", "c++", "-", "-x", "none", "-o", output, *flags]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)


def build_program(folder, *flags):
    build(folder, "libnet.so", LIBRARY, "-shared", "-fPIC", "-DNAME=parse", *flags)
    build(folder, "server", PROGRAM, "-L.", "-lnet", f"-Wl,-rpath,{folder}")
    return [folder / "server"]


def test_inlined_cpp_function_is_in_the_profile(start, tmp_path):
    host = start(build_program(tmp_path, "-g")).ready()
    wait_for_stacks(host, "net::parse", 5)
    wait_for(lambda: b";mix " in host.get("/profile?format=folded&seconds=0.3"), "inlined frames")


def test_stripped_library_is_named_in_status_until_it_has_a_debug_file(start, tmp_path):
    command = build_program(tmp_path)
    (tmp_path / "debug").mkdir()
    (tmp_path / "libnet.so").rename(tmp_path / "debug/libnet.so")
    subprocess.run([tool("strip"), "debug/libnet.so", "-o", "libnet.so"], cwd=tmp_path, check=True)

    host = start(command).ready()
    wait_for_stacks(host, "libnet.so+0x", 1)
    assert b"libnet.so is stripped" in host.get("/status")
    host.close()
    wait_for_stacks(start(command, debug_dir=tmp_path / "debug").ready(), "net::parse", 1)


def test_upgrade_on_disk_leaves_the_running_librarys_names(start, tmp_path):
    command = build_program(tmp_path)
    build(tmp_path, "new.so", LIBRARY, "-shared", "-fPIC", "-DNAME=wrong")
    host = start(command).ready()
    (tmp_path / "new.so").rename(tmp_path / "libnet.so")
    wait_for_stacks(host, "net::parse", 30)
    assert b"wrong" not in host.get("/functions")


def check_generated_stacks(host, name, outer):
    def nearly_all_are_whole():
        stacks = stacks_through(host, name)
        return len(stacks) >= 100 and sum(outer in stack for stack in stacks) >= 0.95 * len(stacks)

    wait_for(nearly_all_are_whole, f"stacks from {outer} to {name}")


def test_javascript_has_names_and_reaches_main(start, tmp_path):
    host = start([tool("node"), "--perf-basic-prof", "-e", SCRIPT], cwd=tmp_path, rate=250).ready()
    try:
        check_generated_stacks(host, "fib", "node::Start(int, char**)")
    finally:
        Path(f"/tmp/perf-{host.pid}.map").unlink(missing_ok=True)


def test_java_has_names_and_reaches_its_threads_entry(start, tmp_path):
    (tmp_path / "Busy.java").write_text(JAVA)
    subprocess.run([tool("javac"), "Busy.java"], cwd=tmp_path, check=True)
    host = start([tool("java"), "-XX:+PreserveFramePointer", "Busy"], cwd=tmp_path, rate=250)
    assert host.hear() == "9227465"  # before that, jcmd's signal might end it
    wait_for_stacks(host.ready(), "[jit]", 30)

    def jcmd(command):
        return run(tool("jcmd"), host.pid, command)

    try:
        wait_for(lambda: re.search(r" 4 0 Busy\.fib", jcmd("Compiler.codelist")), "fib's last compilation")
        jcmd("Compiler.perfmap")
        check_generated_stacks(host, "Busy.fib", "JavaMain")
    finally:
        Path(f"/tmp/perf-{host.pid}.map").unlink(missing_ok=True)
