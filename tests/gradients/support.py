"""Gradients by a tape, and by differences of NumPy's results."""

import numpy as np

import loomc


def by_tape(launch, arrays, seed, device):
    """The gradient by each array but the last, which is the output."""
    held = [device.array(each) for each in arrays]
    with loomc.Tape() as tape:
        launch(*held)
    tape.backward(held[-1], seed, inputs=held[:-1])
    return [tape.grad(each).numpy() for each in held[:-1]]


def by_differences(function, arrays, seed, step=1e-6):
    arrays, found = [np.array(each, np.float64) for each in arrays], []
    for array in arrays:
        found.append(np.zeros_like(array))
        for index in np.ndindex(array.shape):
            old, sums = array[index], []
            for array[index] in old + step, old - step:
                sums.append((function(*arrays) * seed).sum())
            array[index], found[-1][index] = old, (sums[0] - sums[1]) / (2 * step)
    return found


def assert_matches(launch, function, inputs, device, tolerance=2e-4):
    """`launch` takes the inputs and then an output of zeros, and `function` is the same in NumPy."""
    output = np.zeros_like(function(*inputs), inputs[0].dtype)
    seed = np.random.default_rng(9).uniform(0.5, 1.5, output.shape)
    found = by_tape(launch, [*inputs, output], seed, device)
    for ours, theirs in zip(found, by_differences(function, inputs, seed), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def uniform(*shape, low=-1, high=1, dtype=np.float32):
    return np.random.default_rng([*shape, int(abs(high - low) * 8)]).uniform(low, high, shape).astype(dtype)
