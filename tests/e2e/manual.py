"""Reads the manual's pages, and takes the examples out of them."""

import re
from dataclasses import dataclass

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchor_of(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


@dataclass
class Example:
    page: str
    anchor: str
    language: str
    text: str

    @property
    def place(self):
        return f"{self.page}#{self.anchor}"

    @property
    def steps(self):
        """Each command, with the lines of output that the page shows for it."""
        steps = []
        for line in self.text.replace("\\\n", "").splitlines():
            if self.language == "console" and not line.startswith("$ "):
                steps[-1][1].append(line)
            elif command := re.sub(r"^\$ |(^|\s+)#.*", "", line):
                steps.append((command, []))
        return steps


def examples(*languages):
    """The fenced blocks in those languages, or all."""
    found = []
    for page in PAGES:
        anchor = ""
        for match in re.finditer(r"^#+ ([^\n]*)|^( *)(```|~~~)(\w*)\n(.*?)^\2\3$", page.read_text(), re.M | re.S):
            if match[1]:
                anchor = anchor_of(match[1])
            elif not languages or match[4] in languages:
                found.append(Example(page.name, anchor, match[4], match[5]))
    return found


def code_spans():
    """Page and text of everything between single backticks."""
    for page in PAGES:
        prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
        yield from ((page.name, span) for span in re.findall(r"`([^`]+)`", prose))
