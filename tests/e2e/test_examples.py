"""Runs the manual's examples as they are written. A new one is run without being named here."""

import functools
import re
import shlex
from pathlib import Path

import perf_files
import pytest
from alone import run_alone
from decoding import record
from harness import BUILD, PROGRAMS, PTAGENT, ROOT, needs_model, needs_perf, prometheus, run, tool, wait_for
from manual import code_spans, examples

# What runs before the examples of a page or a section: a function of scenes.bash.
SCENES = {
    "attach.md": "unprofiled",
    "attach.md#containers-and-other-users": "contained",
    "commands.md#ps": "profiled",
    "commands.md#top": "profiled",
    "counters.md": "profiled",
    "decode.md": "recording",
    "doctor.md": "unprofiled",
    "formats.md#instructions": "modelled",
    "formats.md#profiles": "profiles",
    "getting-started.md#a-program-that-already-runs": "unprofiled",
    "http.md": "profiled",
    "http.md#access": "nothing",
    "model.md": "archive",
    "recording.md": "modelled",
}

# These commands are only parsed, and the files of the repository that they name must exist.
NOT_RUN = {
    r"^tests/run|-m pytest |^\.ci/": "it runs this suite",
    r"tests/(bench|fuzz)/|build/programs/bench_": "a benchmark or a fuzzer takes too long",
    r"^deploy/demo": "test_docs.py runs it",
    r"^deploy/install-packages|^cmake ": "it builds what is being tested; see also test_deploy.py",
    r"^sudo (apt|sysctl|systemctl|install)": "it changes the machine; test_deploy.py unpacks the package",
    r"^(docker|kubectl) ": "it needs a container engine or a cluster",
    r"^perf record -e intel_pt": "it needs Intel PT; the model makes the recording",
    r"^ptagent doctor --source intel_pt": "it needs Intel PT; test_doctor.py runs it on the model",
}
DIAGRAMS = ["architecture.md#architecture"]


def each(*languages):
    return pytest.mark.parametrize("example", examples(*languages), ids=lambda example: example.place)


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def scene_of(example):
    return SCENES.get(example.place) or SCENES.get(example.page, "nothing")


def runnable():
    for example in examples("sh", "console"):
        needs = {"/watch": needs_perf, "ptmodel|modelled|recording": needs_model}
        marks = [mark for words, mark in needs.items() if re.search(words, example.text + scene_of(example))]
        if any(is_run(command) for command, _ in example.steps):
            yield pytest.param(example, id=example.place, marks=marks)


def shape_of(line):
    """A line without what differs between runs."""
    return re.sub(r"\b(?!127|7426)\d{2,}\b", "N", " ".join(line.split()))


def write_raw_trace(folder):
    """pt.bin, with the files and the sideband that decode.md names."""
    record(folder / "raw.data", 3, program=PROGRAMS / "example_server")
    data = (folder / "raw.data").read_bytes()
    file = perf_files.PerfFile()
    file.start((100, 100), "server", perf_files.mappings_of(data))
    (folder / "pt.bin").write_bytes(perf_files.trace_of(data))
    (folder / "sideband.pevent").write_bytes(b"".join(file.sideband))
    (folder / "sysroot").symlink_to("/")
    biases = {}
    for _, body in perf_files.mappings_of(data):
        start, offset = (int.from_bytes(body[at : at + 8], "little") for at in (0, 16))
        biases[Path(body[56:].rstrip(b"\0").decode()).name] = start - offset
    (folder / "libc.so.6").symlink_to("/lib/x86_64-linux-gnu/libc.so.6")
    return {"0x555555554000": hex(biases["example_server"]), "0x7ffff7dd5000": hex(biases["libc.so.6"])}


def test_no_example_escapes():
    tested = {"sh", "console", "c", "json", "yaml", "promql"}
    assert [e.place for e in examples() if e.language not in tested] == DIAGRAMS
    places = {name for e in examples("sh", "console") for name in (e.page, e.place)}
    assert set(SCENES) <= places


@pytest.mark.parametrize("example", runnable())
def test_commands_succeed_and_print_what_is_shown(example, tmp_path):
    for program in re.findall(r"\b(?:go|jq|nginx|openssl|perf|redis-server|sqlite3)(?= )", example.text):
        tool(program)
    (tmp_path / "build").symlink_to(BUILD)
    stand_ins = {r"\b424[23]\b": "'$(some_pid)'"} | (write_raw_trace(tmp_path) if "pt.bin" in example.text else {})
    steps = [(command, shown) for command, shown in example.steps if is_run(command)]
    script = [f". '{ROOT}/tests/e2e/scenes.bash'", scene_of(example)]
    for number, (command, shown) in enumerate(steps):
        is_refusal = re.search(r'"error"|is not valid', "".join(shown))
        quoted = shlex.quote(f"! {command}" if is_refusal else command)
        for pattern, value in stand_ins.items():
            quoted = re.sub(pattern, value, quoted)
        script.append(f"step {number} {quoted}")
    run_alone("\n".join(script), tmp_path)

    for number, (command, shown) in enumerate(steps):
        printed = (tmp_path / f"output.{number}").read_text(errors="replace").splitlines()
        # A row that starts with a number is data.
        for line in (line for line in shown if not re.match(r" *\d+\b", line)):
            assert shape_of(line) in map(shape_of, printed), f"{command}: {printed[:9]}"


def test_commands_that_are_not_run_parse_and_name_real_files():
    commands = [c for example in examples("sh", "console") for c, _ in example.steps if not is_run(c)]
    run("bash", "-n", input="\n".join(commands))
    for folder, name in re.findall(r"(?<![\w/])(tests|deploy|build(?=/programs))/([\w./-]+)", "\n".join(commands)):
        assert ((BUILD if folder == "build" else ROOT / folder) / name).exists(), name


@each("c")
def test_c_compiles_and_runs(example, tmp_path):
    includes, _, body = example.text.partition("\n\n")
    source = f"""{includes}
        #include <stdio.h>
        struct {{ const char *id; }} request[] = {{ {{ "first" }} }};
        void handle(void *request) {{}}
        void work(void) {{}}
        int main(void) {{ {body} }}"""
    program = tmp_path / "example"
    run(tool("cc"), f"-I{ROOT}/agent/include", "-Wall", "-Werror", "-xc", "-", "-o", program, input=source)
    run(program)


def members_of(text):
    return set(re.findall(r'"(\w+)": ', text))


@needs_model
@each("json")
def test_json_has_only_members_that_the_agent_gives(example, start, synthetic):
    made_up = synthetic(calls=1000, functions=10)
    live = start([PROGRAMS / "example_server"], model=[], events="cpu_atom/instructions/").ready()
    routes = [(made_up, "/trace"), (made_up, "/functions"), (live, "/counters"), (live, "/status")]
    # Only a process with CAP_PERFMON on a real PMU counts whole CPUs.
    shown = members_of(example.text) - {"cpu"}
    answers = lambda: (agent.get(path).decode().replace('":', '": ') for agent, path in routes)
    wait_for(lambda: any(shown <= members_of(answer) for answer in answers()), f"an answer with {shown}")


@each("yaml")
def test_prometheus_accepts_the_configuration(example, tmp_path):
    (tmp_path / "prometheus.yml").write_text(example.text)
    run(tool("promtool"), "check", "config", tmp_path / "prometheus.yml")


@needs_perf
@needs_model
def test_every_query_finds_data(start, tmp_path):
    queries = [example.text for example in examples("promql")]
    queries += [span for _, span in code_spans() if re.search(r"\(ptagent_", span)]
    assert len(queries) >= 5
    host = start([PROGRAMS / "example_server"], model=[], watch="handle_request>5ms", events="instructions").ready()
    with prometheus([host], tmp_path) as query:
        for text in queries:
            wait_for(lambda: query(text), text)


def test_flags_and_variables_in_the_text_exist():
    help_of = functools.cache(lambda command: run(PTAGENT, command, "--help"))
    for page, span in code_spans():
        if match := re.match(r"(?:build/)?ptagent ([a-z]+) (.*)", span):
            for flag in re.findall(r"--[a-z][a-z-]*", match[2].split(" -- ")[0]):
                assert flag == "--help" or flag in help_of(match[1]), f"{page}: {span}"
    others = "".join(path.read_text() for path in [ROOT / "CMakeLists.txt", *ROOT.glob("tests/e2e/*.py")])
    for page, span in code_spans():
        for name in re.findall(r"PTAGENT_([A-Z_]+)", span):
            flag = "--" + name.lower().replace("_", "-") + " "
            assert flag in help_of("run") or f"PTAGENT_{name}" in others, f"{page}: {span}"
