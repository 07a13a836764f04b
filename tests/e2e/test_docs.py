"""The manual against the code."""

import re
import subprocess

from harness import PATIENCE, PTMODEL, ROOT, environment, free_port, run
from manual import PAGES, anchor_of


def anchors_of(page):
    return {anchor_of(title) for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().split("## Manual")[1]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_every_link_leads_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", p.read_text())]
    assert len(links) > 40
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors_of(target), f"{page.name}: {link}"


def test_every_message_that_troubleshooting_explains_is_in_the_code():
    sources = (path for folder in ("agent", "decode") for path in (ROOT / folder).rglob("*.c"))
    code = re.sub(r'"\s+"', "", "".join(path.read_text() for path in sources))
    table = (ROOT / "docs/troubleshooting.md").read_text().split("## By ")[1]
    messages = re.findall(r"^\| `([^`]+)` \|", table, re.M)
    assert len(messages) > 10
    assert [m for m in messages if m not in code] == []


def test_the_demo_shows_named_samples():
    # One after the other, since each runs the build in the same folder.
    for options in [[], ["--model"]] if PTMODEL.exists() else [[]]:
        env = environment(listen=free_port())
        output = run(ROOT / "deploy/demo", *options, stdin=subprocess.DEVNULL, env=env, timeout=5 * PATIENCE)
        assert '"tsc":"0x' in output and "sqlite3VdbeExec" in output
        assert ("Source: intel_pt" if options else "Source: ") in output
