"""exp, log, pow and trigonometry in f64, against mpmath."""

from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.driver import f64
from tools import f64_coefficients
from tools.f64_accuracy import BOUNDS, arguments, errors, evaluate


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("name", BOUNDS)
def test_each_function_is_within_its_bound(vulkan, name, opt):
    args = arguments(name, 600, np.random.default_rng(opt))
    found = errors(name, args, evaluate(name, args, vulkan, opt))
    assert args[:, found > BOUNDS[name]].T.tolist() == []


@pytest.mark.parametrize("fp", ["strict", "contract", "fast"])
def test_vectors_and_constants_in_a_kernel_with_a_librarys_name(vulkan, fp):
    text = """
    @group(0) @binding(0) var<storage, read_write> v: array<vec4<f64>>;
    @compute @workgroup_size(1) fn f64_exp() {
        for (var i = 0; i < 3; i++) { v[i] = exp(v[i]) * cos(1e22lf) + pow(v[i], vec4(v[3].x)); }
    }"""
    v = np.random.default_rng(0).random((4, 4))
    expected = np.exp(v[:3]) * 0.5232147853951389 + v[:3] ** v[3, 0]
    loomc.compile(text, fp=fp)["f64_exp"](v, groups=1, device=vulkan)
    np.testing.assert_allclose(v[:3], expected, rtol=1e-15)


def test_only_the_functions_that_are_used_are_linked():
    def names(function):
        return loomc.compile(f"kernel fn k(mut y: [f64])\n y[0] = {function}(y[0])\nend", lang="flow").spirv

    assert b"table" in names("sin")
    assert b"table" not in names("exp")


def test_the_coefficients_are_what_the_script_writes():
    assert Path(f64.__file__).with_name("coefficients.wgsl").read_text() == f64_coefficients.text()
