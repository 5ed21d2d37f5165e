"""Small WGSL programs whose headers state their results."""

import re
from functools import partial

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from tests.conftest import ROOT

CASES = ROOT / "tests" / "cases"


def header(path, name):
    return [int(word, 0) for word in re.search(rf"^// {name}: (.*)$", path.read_text(), re.MULTILINE)[1].split()]


@pytest.mark.parametrize("opt", [0, 1, 2])
@pytest.mark.parametrize("path", sorted(CASES.glob("run/*.wgsl")), ids=lambda path: path.stem)
def test_gives_the_stated_words(path, opt, device):
    expected = header(path, "dst")
    src, dst = np.array(header(path, "src"), np.uint32), np.zeros(len(expected), np.uint32)
    module = loomc.load(path, opt=opt, strict=True, target="generic")
    launch = partial(module["main"], src.tobytes(), dst, groups=header(path, "groups"), device=device)
    launch()
    assert [hex(word) for word in dst] == [hex(word) for word in expected]


@pytest.mark.parametrize("path", sorted(CASES.glob("invalid/*.wgsl")), ids=lambda path: path.stem)
def test_strict_check_points_at_the_stated_line(path, capsys):
    assert main(["check", "--strict", str(path)]) == 1
    assert re.match(rf"{re.escape(str(path))}:{header(path, 'error-line')[0]}:\d+: error: ", capsys.readouterr().err)
