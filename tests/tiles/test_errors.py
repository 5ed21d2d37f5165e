"""What cannot be done with tiles gets an error at its line."""

import numpy as np
import pytest

import loomc
from loomc import Array, f32, tile_load, tile_store
from tests.tiles.conftest import reference_with

HEAD = """fn poke(x, y)
  y[0] = x
  return x
end
kernel(8) fn k(x: [f32], mut y: [f32], n: [i32], h: [f16], size: u32)
  let t = tile_load(x, [4, 4], [0, 0], [4, 4])
  let i = local_index()
"""
ERRORS = {
    "if i < 4; tile_store(y, tile_zeros(4)); end": "this tile operation is in non-uniform control flow",
    "if i < 4; return; end; tile_store(y, tile_zeros(4))": "this tile operation is in non-uniform control flow",
    "let mut u = t + t; if i < 4; u = t; end": "a tile is chosen in non-uniform control flow",
    "tile_store(y, tile_load(x, 4, i))": "needs values that are the same in the whole workgroup",
    "y[0] = tile_sum(t * f32(i))": "needs values that are the same in the whole workgroup",
    "let u = t + tile_zeros([3])": "tiles of the shapes (4, 4) and (3,) cannot be broadcast together",
    "let u = tile_matmul(t, tile_zeros([3, 4]))": "cannot multiply tile<f32, 4, 4> by tile<f32, 3, 4>",
    "let u = tile_matmul(t, f16(t))": "a matrix product needs numbers of one type, not f32 and f16",
    "let u = tile_matmul(t, t, f16(t))": "products of f32 cannot be summed in f16",
    "let mut u = t; u = tile_sum(t, 0)": "must be tile<f32, 4, 4>, not tile<f32, 4>",
    "let u = tile_reshape(t, [5, 3])": "cannot reshape tile<f32, 4, 4> to (5, 3)",
    "let u = tile_sum(t, 2)": "there is no axis 2 among 2",
    "let u = tile_zeros(size)": "a tile's shape must be known at compile time",
    "let u = tile_zeros([0, 2])": "each with a positive extent",
    "let u = tile_zeros([2, 2, 2, 2, 2])": "a tile needs 1 to 4 axes",
    "let u = tile_zeros([1024, 1025])": "at most 1,048,576 elements",
    "let u = tile_zeros(4, size)": "this must be a scalar type",
    "let u = tile_load(x, [2, 2])": "this tile has 2 axes, and its array has 1",
    "let u = tile_load(x)": "missing a required argument: 'shape'",
    "let u = tile_sum(x[0])": "tile_sum needs a tile here, not f32",
    "let u = length(t)": "length cannot take a tile",
    "let u = vec2(t, t)": "must give a number or a bool for each element, not vec2<f32>",
    "y[0] = t[[4, 0]]": "this index is out of bounds for tile<f32, 4, 4>",
    "y[0] = untile(t)": "one element for each of 8 invocations, not tile<f32, 16>",
    "y[0] = t": "must be f32, not tile<f32, 4, 4>",
    "if t > 0; y[0] = 1; end": "a condition must be bool, not tile<bool, 4, 4>",
    "tile_store(x, tile_zeros(4))": "cannot store to an array that is read-only",
    "let mut u = t; u[0] = 1": "cannot assign to an element of a tile",
    "tile_store(y, tile_zeros(8192))": "each invocation would hold 1,024 elements",
    "let mut both = [t, t]; y[0] = tile_sum(both[size])": "a tile cannot be in a list",
    "print([t, t])": "a kernel cannot show a whole tile<f32, 4, 4>",
    "y[0] = tile_sum(subgroup_add(t))": "cannot use tiles, barriers or subgroups",
}


@pytest.mark.parametrize(("code", "message"), ERRORS.items())
def test_an_error_names_its_line(code, message):
    with pytest.raises(loomc.CompileError) as caught:
        loomc.compile(f"{HEAD}{code}\nend".replace("; ", "\n"), lang="flow")
    span = caught.value.diagnostic.where
    assert message in caught.value.diagnostic.message
    assert span.source.position(span.start)[0] > HEAD.count("\n")


def test_a_mapped_function_cannot_store():
    with pytest.raises(
        loomc.CompileError, match=r"(?s):2:.*can write only to its own variables.*applied to a tile here"
    ):
        loomc.compile(f"{HEAD}y[1] = tile_sum(tile_map(poke, t, y))\nend", lang="flow")


def test_pythons_own_sum_is_not_taken_for_elementwise():
    @loomc.jit
    def kernel(x: Array[f32]):
        tile_store(x, sum(tile_load(x, 4)))

    with pytest.raises(loomc.CompileError, match="sum cannot take a tile"):
        kernel.compile()


def test_numpys_max_of_several_tiles_is_not_taken_for_elementwise():
    @loomc.jit
    def kernel(x: Array[f32]):
        tile_store(x, np.max((tile_load(x, 4), 0.0)))

    with pytest.raises(loomc.CompileError, match="needs a tile here, not tuple"):
        kernel.compile()


def test_too_much_workgroup_memory_names_the_largest_user():
    @loomc.jit(workgroup=64)
    def kernel(x: Array[f32, 2]):
        small = tile_load(x, (4, 4)).T
        large = tile_load(x, (4, 256)) @ tile_load(x, (256, 4))
        tile_store(x, small + large)

    with pytest.raises(loomc.CompileError, match=r"(?s)bytes of workgroup memory, and the device has 4,096.*large = "):
        kernel(np.zeros((4, 4), np.float32), groups=1, device=reference_with(workgroup_bytes=4096))
