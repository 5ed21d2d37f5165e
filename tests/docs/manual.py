"""The manual's pages, taken apart."""

import re
import shlex

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCED = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_PROGRAMS = ("loomc", "loomc-opt", "xdsl-opt", "python", "make", "pip", "mpirun")


def languages(page):
    return {language for language, _ in _FENCED.findall(page.read_text())}


def blocks(page, wanted):
    return [text for language, text in _FENCED.findall(page.read_text()) if language == wanted]


def prose(page):
    return _FENCED.sub("", page.read_text())


def commands():
    """The lines of shell blocks, and the code in prose that starts with a program and has arguments."""
    lines = [line for page in PAGES for text in blocks(page, "sh") for line in text.splitlines()]
    spans = [span.split() for page in PAGES for span in re.findall(r"`([^`]+)`", prose(page))]
    # These name Python's own options.
    spans = [words for words in spans if words not in (["python", "-c"], ["python", "-O"])]
    lines += [" ".join(words) for words in spans if words[1:] and words[0] in _PROGRAMS]
    return sorted({shlex.join(shlex.split(line, comments=True)) for line in lines})
