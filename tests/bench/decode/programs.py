"""The benchmark's workloads. Each runs until the model has recorded enough of it."""

import shutil
import subprocess

SQL = """
create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i+1 from n where i<20000)
  insert into t select i, hex(i*2654435761%1000003), i*0.5 from n;
create index tb on t(b);
select count(*), avg(c) from t x where exists (select 1 from t y where y.b=x.b and y.a<>x.a+1);
select substr(b,1,4), sum(c) from t group by 1 order by 2 desc limit 3;
with recursive n(i) as (select 1 union all select i+1 from n where i<20000000)
  insert into t(b,c) select hex(i*40503%1000003), i from n;
"""
PYTHON = r"""
import collections, itertools, json, re
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
for r in itertools.count():
    d = {f"k{i}": [i, str(i * r), i / 3] for i in range(300)}
    s = json.dumps(d)
    json.loads(s), collections.Counter(re.findall(r"\d+", s)), sorted(d, key=lambda k: d[k][1])
    fib(16)
"""
CXX = """
#include <bits/stdc++.h>
bool matches(const std::string &text) { return std::regex_search(text, std::regex("a+b")); }
"""
PERL = r"""
for (my $r = 0;; $r++) {
    my %h = map { ("k$_" => join ",", $_, $_ * $r, sprintf "%x", $_) } 1 .. 500;
    my $s = join ";", map { "$_=$h{$_}" } sort { $h{$a} cmp $h{$b} } keys %h;
    $s =~ s/(\d+),/<$1>/g;
}
"""
SED = r"s/\b(_+[a-z]+)_([a-z]+)\b/\2.\1/g"


def cc1plus():
    return subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()


def preprocessed(folder):
    source = folder / "source.ii"
    subprocess.run(["g++", "-E", "-xc++", "-", "-o", source], input=CXX, text=True, check=True)
    return source


def compile_cxx(folder):
    return [cc1plus(), "-quiet", "-O2", "-fpreprocessed", preprocessed(folder), "-o", "/dev/null"]


# Each gives its command, and may put files in the folder.
PROGRAMS = {
    "sqlite3": lambda folder: ["sqlite3", ":memory:", SQL],
    "python3": lambda folder: ["/usr/bin/python3", "-c", PYTHON],
    "xz": lambda folder: ["xz", "-c", "-T1", cc1plus()],
    "cc1plus": compile_cxx,
    # The decoder was never tuned on these.
    "perl": lambda folder: ["perl", "-e", PERL],
    "objdump": lambda folder: ["objdump", "-d", cc1plus()],
    "sed": lambda folder: ["sed", "-E", SED, *[preprocessed(folder)] * 100],
    "zstd": lambda folder: ["zstd", "-c", "-9", "--single-thread", "--no-asyncio", cc1plus()],
}


def command_of(name, folder):
    command = PROGRAMS[name](folder)
    if not shutil.which(command[0]):
        raise SystemExit(f"{command[0]} is not installed; leave it out with --programs")
    return command
