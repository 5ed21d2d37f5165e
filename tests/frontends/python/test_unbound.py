"""A name has a value only on the paths that assign it. Python is the oracle."""

import numpy as np
import pytest

import loomc


def one_branch(n):
    if n > 1:
        found = n
    return found


def counter_after_its_loop(n):
    for k in range(n):  # noqa: B007
        pass
    return k


def search(n):
    for k in range(3):
        if k * 2 == n:
            place = [k, n]
            break
    return place[0]


def same_test_twice(n):
    if n > 1:
        twice = 2 * n
    return twice if n > 1 else -1


def every_path(n):
    while True:
        if n > 5:
            last = n
            break
        n += 2
    if n % 2:
        return last
    else:
        sign = -1
    return sign * last


@pytest.mark.parametrize("helper", [one_branch, counter_after_its_loop, search, same_test_twice, every_path])
def test_reading_an_unbound_name_raises(device, helper):
    @loomc.jit(workgroup=1)
    def kernel(out: loomc.Array[loomc.i32], n: loomc.i32):
        out[0] = helper(n)

    out = np.zeros(1, np.int32)
    for n in range(4):
        try:
            expected = helper(n)
        except UnboundLocalError:
            with pytest.raises(UnboundLocalError, match=r"has no value here[\s\S]*test_unbound\.py|\.py.*has no value"):
                kernel(out, n, groups=1, device=device)
        else:
            kernel(out, n, groups=1, device=device)
            assert out[0] == expected
