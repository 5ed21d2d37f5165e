"""The public surface is what `surface.txt` promises, no less and no more, and the manual describes it."""

import re
import subprocess
import sys

from tests.docs.manual import PAGES, ROOT

PROMISED = (ROOT / "tests" / "surface.txt").read_text().splitlines()


def test_the_code_has_exactly_the_promised_surface():
    # In a process of its own, where no test has added a builtin.
    run = subprocess.run([sys.executable, "-m", "tools.surface"], cwd=ROOT, check=True, capture_output=True, text=True)
    found = run.stdout.splitlines()
    assert sorted({*PROMISED} - {*found}) == [], "these were released, and must keep working"
    assert sorted({*found} - {*PROMISED}) == [], "make these private, or promise them in tests/surface.txt"


def test_the_manual_names_every_python_name_and_flag():
    words = set(re.findall(r"(?<![\w-])--?[\w-]+|\w+", "\n".join(page.read_text() for page in PAGES)))
    paths = re.findall(r"^(?:class )?((?:loomc|<\w+>)\.[\w.]+)", "\n".join(PROMISED), re.MULTILINE)
    names = {path.rpartition(".")[2] for path in paths}
    flags = [re.findall(r"(?<= )--?[a-zA-Z][\w-]*", line) for line in PROMISED if line.startswith("$ ")]
    assert sorted(name for name in names - words if not name.startswith("__")) == []
    assert [spellings for spellings in flags if spellings and not {*spellings} & {*words, "-h", "-O"}] == []
