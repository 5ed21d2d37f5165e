"""The pages lead to each other, and keep up with the code."""

import re
import subprocess
import sys

from loomc.support import limits
from tests.docs.manual import PAGES, ROOT, commands, prose
from tools.surface import MODULES


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    found = re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_links_lead_somewhere():
    every = [(page.name, *link) for page in PAGES for link in links(page)]
    assert [each for each in every if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))] == []


def test_the_index_links_every_page():
    index = ROOT / "docs" / "index.md"
    assert {*PAGES[1:]} - {path for path, _ in links(index)} == {index}


def test_every_public_module_has_an_api_page():
    text = "".join(page.read_text() for page in PAGES)
    assert sorted(re.findall(r"<!-- api: ([\w.]+) -->", text)) == sorted(MODULES)


def test_every_script_has_a_command():
    scripts = [path for name in ("examples", "benchmarks") for path in (ROOT / name).glob("*.py")]
    runnable = {f"{path.parent.name}/{path.name}" for path in scripts if '"__main__"' in path.read_text()}
    assert runnable - {word for line in commands() for word in line.split()} <= {"examples/demo.py"}


def test_every_limit_is_listed():
    figures = {f"{value:,}" for name, value in vars(limits).items() if name.isupper() and "BYTES" not in name}
    assert figures <= set(re.findall(r"\d[\d,]*", (ROOT / "docs" / "reference" / "limits.md").read_text()))


def test_the_generated_pages_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "tools.ir_reference", tmp_path], cwd=ROOT, check=True)
    made = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert made == {name: (ROOT / "docs" / "internals" / name).read_text() for name in ("dialects.md", "passes.md")}
