"""Random graphs of stacks, with mail, closing, moves and failures, against the same runs made in turn."""

import contextlib

import numpy as np
import pytest

from loomc.runtime import LoomError, Pool
from tests.runtime.looms.conftest import poke

RUNS = 6


def serial(inputs, scalars):
    """What each stack sends after each run."""
    sent = []
    for sources, runs in zip(inputs, scalars, strict=True):
        own, log = np.arange(4, dtype=np.uint32), []
        for number, dispatches in enumerate(runs):
            for a, b in dispatches:
                own = (
                    own * a
                    + b
                    + sum(weight * sent[each][number] for weight, each in zip((3, 5), sources, strict=False))
                )
            log.append(own)
        sent.append(log)
    return sent


def finish(stacks):
    """Wait for all, and return those that failed. A failed stack holds its producers back until it is closed."""
    failed = set()
    for _ in range(len(stacks) + 1):
        for at, stack in enumerate(stacks):
            with contextlib.suppress(LoomError):
                stack.wait()
            if not stack.closed and stack.error:
                failed.add(at)
                stack.close()
    assert all(each.closed or each.poll() for each in stacks)
    return failed


@pytest.mark.parametrize("seed", range(32))
def test_random_graph(pair, kernels, seed):
    rng = np.random.default_rng(seed)
    fault, devices = ("none", "parked", "check", "closed")[seed % 4], pair[: 1 + seed // 4 % 2]
    count = int(rng.integers(2, 7))
    inputs = [rng.permutation(at)[: rng.integers(3)].tolist() for at in range(count)]
    scalars = [[rng.integers(99, size=(rng.integers(5), 2)).tolist() for _ in range(RUNS)] for _ in range(count)]
    victim, fatal = int(rng.integers(count)), int(rng.integers(RUNS))
    affected = set() if fault == "none" else {victim}
    for at in range(count):
        affected |= {at} if affected & {*inputs[at]} else set()

    def anywhere():
        return devices[rng.integers(len(devices))]

    with Pool(devices) as pool:
        stacks, logs, programs = [], [], []
        for at in range(count):
            stack = pool.stack(priority=rng.integers(2), quota=rng.choice([1, 3, 256]), device=anywhere())
            loom, side = stack.boot(globals_size=12, precision="u32"), stack.boot(globals_size=1, precision="u32")
            loom.globals[:4] = range(4)
            for slot, source in enumerate(inputs[at], 1):
                words = stacks[source].main.globals[:4], loom.globals[4 * slot :][:4]
                stacks[source].chain(stack, *words, slots=rng.integers(1, 4))
            logs.append(pool.mailbox(4, RUNS, device=anywhere()))
            stack.send_to(logs[-1], loom.globals[:4])
            stacks.append(stack)
            programs.append([])
            for number, dispatches in enumerate(scalars[at]):
                for a, b in dispatches:
                    loom.dispatch(kernels["mix"], a, b, groups=1)
                programs[at].append([loom.build()])
                if (at, number) == (victim, fatal) and fault in ("parked", "check"):
                    side.dispatch(poke, 1, groups=1)
                    programs[at][-1].append(side.build())
            if at == victim and fault == "parked":
                side.park()

        order = rng.permutation(np.repeat(range(count), RUNS))
        closing = rng.integers(len(order))
        for turn, at in enumerate(order):
            # A stack that has failed or is closed refuses all of these.
            with contextlib.suppress(LoomError):
                stacks[at].submit(*programs[at].pop(0))
                if (choice := rng.random()) < 0.2:
                    stacks[at].poll()
                elif choice < 0.3:
                    stacks[at].move(anywhere())
            if fault == "closed" and turn == closing:
                stacks[victim].close()
        failed = finish(stacks)

        assert failed <= affected and (fault == "closed" or failed == affected)
        reader = pool.boot(globals_size=4 * RUNS, precision="u32")
        for at, expected in enumerate(serial(inputs, scalars)):
            sent = logs[at].depth
            for number in range(sent):
                logs[at].receive(reader.globals[4 * number :], 0)
            assert reader.globals[: 4 * sent].numpy().tolist() == np.ravel(expected[:sent]).tolist()
            if at not in affected:
                assert sent == RUNS
            elif fault == "parked":
                assert sent == fatal
