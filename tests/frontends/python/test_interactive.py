"""Kernels that are pickled, or whose text is in no file."""

import copy
import os
import pickle
import pty
import subprocess
import sys
import types

import numpy as np
import pytest

import loomc
from tests.conftest import ROOT

PROGRAM = """import numpy as np, loomc
def twice(f, v):
    return f(f(v))

@loomc.jit(workgroup=1)
def k(x: loomc.Array[loomc.i32], f: loomc.Const):
    x[0] = twice(f, x[0])

x = np.int32([5]); k(x, lambda v: v * 3 + 1, threads=1, device="reference"); print("got", x[0])
"""


def fill(x: loomc.Array, value: loomc.f32):
    x[loomc.global_id().x] = value


@loomc.jit
def double(x: loomc.Array[loomc.f32]):
    x[0] *= 2


def test_a_kernel_pickles_by_its_name_or_as_its_function(reference):
    assert pickle.loads(pickle.dumps([double, loomc.f32])) == [double, loomc.f32] == copy.deepcopy([double, loomc.f32])
    kernel, x = pickle.loads(pickle.dumps(loomc.jit(workgroup=2)(fill))), np.zeros(4, np.float32)
    kernel(x, 7, groups=2, device=reference)
    assert x.tolist() == [7, 7, 7, 7] and kernel.compile(x=x.dtype)["fill"].workgroup_size == (2, 1, 1)


def test_python_c():
    assert subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True).stdout == b"got 49\n"


def test_the_repl(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()
    settings = os.environ | {"HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1", "TERM": "dumb"}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([sys.executable, "-q"], cwd=ROOT, env=settings, **ends) as process:
        os.write(keyboard, f"{PROGRAM}exit()\n".encode())
        shown = b""
        while b"got 49" not in shown and b"Error" not in shown:
            shown += os.read(keyboard, 4096)
        process.kill()
    os.close(keyboard)
    os.close(terminal)
    assert b"got 49" in shown, shown


def test_a_timed_cell(monkeypatch, capsys):
    """IPython compiles such a cell under a name that has no text, and keeps the cell only in its history."""
    history = types.SimpleNamespace(input_hist_raw=[PROGRAM.replace("f(f(v))", "f(v)"), f"%%time\n{PROGRAM}"])
    shell = types.SimpleNamespace(history_manager=history, transform_cell=str)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    exec(compile(PROGRAM, "<timed exec>", "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out == "got 49\n"


def test_text_that_is_gone_is_an_error():
    with pytest.raises(loomc.CompileError, match="Python has not kept its text"):
        exec(PROGRAM.replace("def k", "def gone"), {"__name__": "__main__"})
