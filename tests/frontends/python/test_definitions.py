"""A kernel is compiled from the functions that were imported, with the annotations that they had."""

import importlib
import os
import sys
import time

import numpy as np
import pytest

import loomc

HELPER = """
def response(v):
    for k in range(3):
        if k > 0 and v > 1:
            break
        v = -v * 3 + 0.0
    return v
"""
KERNEL = """
import loomc

@loomc.jit(workgroup=1)
def apply(x: loomc.Array[loomc.f64]):
    x[0] = response(x[0])
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        (tmp_path / "edited.py").write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("edited")

    yield load
    sys.modules.pop("edited", None)


def result(kernel, *args):
    x = np.array([-5.0])
    kernel(x, *args, groups=1, device="reference")
    return x[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* 3", "* 4"),
        ("* 3", "- 3"),
        ("-v", "~v"),
        ("k > 0", "v > 0"),
        ("> 1", "< 1"),
        ("and", "or"),
        ("break", "continue"),
        ("\ndef", "\n\ndef"),
    ],
)
def test_an_edited_helper_is_refused(load, tmp_path, old, new):
    response = load(HELPER).response
    (tmp_path / "edited.py").write_text(HELPER.replace(old, new))

    @loomc.jit(workgroup=1)
    def apply(x: loomc.Array[loomc.f64]):
        x[0] = response(x[0])

    with pytest.raises(loomc.CompileError, match=r"edited.py:2:1: error: this file has changed since 'response'"):
        result(apply)


def test_a_kernel_keeps_the_text_of_its_own_file(load, tmp_path):
    module = load(HELPER + KERNEL)
    (tmp_path / "edited.py").write_text("\n" + HELPER.replace("* 3", "* 4") + KERNEL)
    assert result(module.apply) == module.response(-5.0) == 15
    module = importlib.reload(module)
    assert result(module.apply) == module.response(-5.0) == 20


def test_a_helper_that_gets_new_code_is_compiled_again(load):
    module = load(HELPER + KERNEL + "\ndef other(v):\n    return v + 1\n")
    assert result(module.apply) == 15
    module.response.__code__ = module.other.__code__
    assert result(module.apply) == -4


POSTPONED = """
from __future__ import annotations
from typing import NamedTuple
import loomc
import numpy as np

Real = loomc.f64

class Pair(NamedTuple):
    a: Real

def tenth() -> Real:
    return 0.1

Real = loomc.f32

@loomc.jit(workgroup=1)
def early(x: loomc.Array[loomc.f64], rounded: "Real"):
    x[0] = Pair(tenth()).a - loomc.f64(rounded)

def make(Real):
    class Box(NamedTuple):
        a: Real

    def boxed(v: Real):
        return Box(v)

    @loomc.jit(workgroup=1)
    def late(x: loomc.Array[loomc.f64], v: Real):
        x[0] = loomc.f64(boxed(v).a)

    return late

def make_helper(Real):
    def helper(v: Real):
        return v
    return helper

lost = make_helper(loomc.f64)

@loomc.jit(workgroup=1)
def unknown(x: loomc.Array[loomc.f64]):
    x[0] = lost(x[0])

kernels = []
for Real in (loomc.f32, loomc.f64):
    @loomc.jit(workgroup=1)
    def looped(x: loomc.Array[loomc.f64], v: Real):
        x[0] = loomc.f64(v)
    kernels.append(looped)

Real = loomc.f16
"""


def test_postponed_annotations_mean_what_they_did_at_the_definition(load):
    module, rounded = load(POSTPONED), float(np.float32(0.1))
    assert result(module.early, 0.1) == 0.1 - rounded
    kernels = [*module.kernels, module.make(loomc.f32), module.make(loomc.f64)]
    assert [result(each, 0.1) for each in kernels] == [rounded, 0.1] * 2
    with pytest.raises(loomc.CompileError, match="the value that 'Real' had at the definition is gone"):
        result(module.unknown)


ANNOTATED = "import loomc\ndef response(v):\n    y: loomc.f64 = 0.1\n    return loomc.f64(y)\n"


@pytest.mark.parametrize("cached", [False, True])
def test_an_edited_annotation_of_a_variable_is_refused(load, tmp_path, monkeypatch, cached):
    monkeypatch.setattr(sys, "dont_write_bytecode", not cached)
    response, path = load(ANNOTATED).response, tmp_path / "edited.py"
    path.write_text(ANNOTATED.replace("y: loomc.f64", "y: loomc.f16"))
    os.utime(path, (time.time() + 5,) * 2)

    @loomc.jit(workgroup=1)
    def apply(x: loomc.Array[loomc.f64]):
        x[0] = response(x[0])

    with pytest.raises(loomc.CompileError, match=r"edited.py:2:1: error: this file may have changed"):
        result(apply)


def test_a_reload_brings_the_new_annotation_of_a_variable(load, tmp_path):
    module = load(ANNOTATED + KERNEL)
    (tmp_path / "edited.py").write_text(ANNOTATED.replace("y: loomc.f64", "y: loomc.f32") + KERNEL)
    assert result(module.apply) == 0.1
    assert result(importlib.reload(module).apply) == np.float32(0.1)
