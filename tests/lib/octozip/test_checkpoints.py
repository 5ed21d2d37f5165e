"""A run that is resumed from a checkpoint goes on as if it had never stopped."""

import copy
import itertools
import multiprocessing
import os
import random
import signal
import struct
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.lib import lattice, octozip
from loomc.lib.octozip import _writer
from loomc.lib.octozip._checkpoints import Snapshot
from loomc.runtime import LoomError, OverBudget, Pool
from loomc.runtime.looms.loom import BUFFERS
from loomc.runtime.looms.words import PRECISIONS
from tests.runtime.looms.conftest import SOURCE

FIXTURE = Path(__file__).with_name("checkpoint1.octozip")
SAVING = {"replacing", "write", "write_directory"}
NAN = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]


@pytest.fixture(scope="module")
def step():
    return loomc.compile(SOURCE, lang="flow")["step"]


@pytest.fixture
def pool(native):
    with Pool(native) as made:
        yield made


def bits(loom):
    return {name: getattr(loom, name).bits.numpy().tolist() for name in BUFFERS}


def is_killed_in(save, moment):
    """Whether a forked process met SIGKILL, which comes once it has reached so many lines of what writes a file."""
    seen = set()

    def trace(frame, event, _):
        seen.add((frame.f_code, frame.f_lineno))
        if len(seen) > moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    def child():
        sys.settrace(lambda frame, *_: trace if frame.f_code.co_name in SAVING else None)
        save()

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_every_line_of_a_save_loses_at_most_that_save(pool, step, path, monkeypatch):
    """Each life resumes, takes a step, and is killed one line further into its save than the last."""
    encode, encoded = _writer._encoded, {}

    def encode_once(sources, device, encoders, group):
        if (key := _writer.read_group(group, sources).tobytes()) not in encoded:
            encoded[key] = encode(sources, device, encoders, group)
        return copy.deepcopy(encoded[key])

    monkeypatch.setattr(_writer, "_encoded", encode_once)
    # No codec can shrink these, so they reach the file before the save ends.
    uninterrupted = np.random.default_rng(1).integers(0, 1 << 32, 5000, np.uint32)
    loom, began = pool.boot(globals_size=5000, precision="u32"), []
    loom.globals[:] = uninterrupted
    octozip.checkpoint(path, {"loom": loom, "step": 0})
    for moment in itertools.count():
        loom.globals[:] = 0
        began.append(octozip.resume(path, {"loom": loom})["step"])
        loom.dispatch(step, 1664525, began[-1] + 1, threads=5000)
        loom.build().launch()
        snapshot = Snapshot({"loom": loom, "step": began[-1] + 1})
        # A forked process cannot use the device, so this one encodes the blocks for it.
        snapshot.save(os.devnull)
        if not is_killed_in(partial(snapshot.save, path), moment):
            break
    gains = np.diff(began).tolist()
    # Up to the rename a kill leaves the old checkpoint, and from then on the new one.
    assert gains == sorted(gains) and set(gains) == {0, 1} and gains.count(0) > 25

    state = octozip.resume(path, {"loom": pool.boot(globals_size=5000, precision="u32")})
    for number in range(1, began[-1] + 2):
        uninterrupted = uninterrupted * np.uint32(1664525) + np.uint32(number)
    assert state["step"] == number and (state["loom"].globals.numpy() == uninterrupted).all()


def test_every_bit_of_every_precision_comes_back(pool, path):
    rng, looms, given = np.random.default_rng(2), [pool.boot(2, 1, 37, each) for each in PRECISIONS], []
    for loom in looms:
        loom.set_heap(pool.boot(globals_size=5, precision="u32").globals)
        for name in BUFFERS:
            words = getattr(loom, name).bits
            words[:] = rng.integers(0, 1 << 32, len(words), np.uint32) | rng.choice([0, 0x7F807C00], len(words))
        given.append(bits(loom))
    octozip.checkpoint(path, {"looms": looms})
    fresh = [pool.boot(2, 1, 37, each) for each in PRECISIONS]
    assert octozip.resume(path, {"looms": fresh}) == {"looms": fresh}
    assert list(map(bits, fresh)) == given


def pipeline(pool, step):
    """Two chained stacks, the second with one within it, and a function that runs either."""
    first, second = pool.stack(), pool.stack()
    looms = [each.boot(globals_size=4, precision="u32") for each in (first, second, second.stack())]
    first.chain(second, looms[0].globals[:2], slots=3)

    def run(stack, number):
        for loom in stack.looms:
            loom.dispatch(step, 7, number, groups=1)
        stack.run()

    return {"first": first, "second": second}, run


@pytest.mark.parametrize("other", ["vulkan", "wgpu", "reference"])
def test_stacks_move_to_another_device_with_their_waiting_mail(request, pool, step, path, other):
    turns = list(enumerate(["first", "first", "second", "first", "first", "second", "second", "second"]))
    stacks, run = pipeline(pool, step)
    for number, name in turns[:5]:
        run(stacks[name], number)
    octozip.checkpoint(path, stacks)
    with Pool(request.getfixturevalue(other)) as elsewhere:
        stacks, run = pipeline(elsewhere, step)
        octozip.resume(path, stacks, device=loomc.device_of(pool))
        for number, name in turns[5:]:
            run(stacks[name], number)
        found = [loom.globals.numpy().tolist() for loom in elsewhere.looms]
        assert stacks["first"].main.dispatches == 4

    sent, mail, own = 0, [], 0
    for number, name in turns:
        if name == "first":
            mail.append(sent := 7 * sent + number)
        else:
            taken, own = 7 * mail.pop(0) + number, 7 * own + number
    assert found == [[sent] * 4, [own] * 4, [taken, taken, own, own]]


def test_hot_swap(pool, step, path):
    stacks, run = pipeline(pool, step)
    first, old = stacks.values()
    run(first, 1), run(first, 2), run(old, 3)
    octozip.checkpoint(path, {"stack": old})
    old.close()
    new = pool.stack()
    new.stack().boot(globals_size=4, precision="u32")
    new.boot(globals_size=4, precision="u32")
    first.chain(new, first.main.globals[:2], slots=3)
    octozip.resume(path, {"stack": new})
    run(new, 4)
    assert new.main.globals.numpy().tolist() == [(1 * 7 + 2) * 7 + 4] * 2 + [3 * 7 + 4] * 2


def test_a_program_that_is_built_runs_on_what_was_resumed(pool, native, path):
    add_heap = loomc.compile(SOURCE, lang="flow")["add_heap"]
    shared, looms = native.array(np.float32([1, 2])), [pool.boot(globals_size=2) for _ in range(3)]
    for loom, heap in zip(looms, (shared, shared, [5, 6, 7]), strict=True):
        loom.set_heap(heap)
        loom.dispatch(add_heap, groups=1)
    programs = [loom.build() for loom in looms]
    octozip.checkpoint(path, {"pool": pool})
    assert sum(name.endswith("heap") for name in octozip.open(path)) == 2

    shared.assign(np.float32([0, 0]))
    looms[2].set_heap([0, 0])
    octozip.resume(path, {"pool": pool})
    assert shared.numpy().tolist() == [1, 2]
    shared.assign(np.float32([3, 4]))
    for program in programs:
        program.run()
    assert [loom.globals.numpy().tolist() for loom in looms] == [[3, 4], [3, 4], [5, 6]]

    looms[1].set_heap([3, 4])
    with pytest.raises(ValueError, match="does not share its heap"):
        octozip.resume(path, {"pool": pool})


def test_a_checkpoint_is_of_one_moment_while_a_thread_runs(pool, step, path):
    a, b = (pool.boot(globals_size=1, precision="u32") for _ in range(2))
    for loom in (a, b):
        loom.dispatch(step, 1, 1, groups=1)
    programs, stop = (a.build(), b.build()), threading.Event()

    def work():
        while not stop.is_set():
            for program in programs:
                program.run()

    (thread := threading.Thread(target=work)).start()
    try:
        for _ in range(10):
            octozip.checkpoint(path, {"a": a, "b": b})
            with octozip.open(path, device=loomc.device_of(pool)) as saved:
                assert saved["a.globals"].numpy().item() - saved["b.globals"].numpy().item() in (0, 1)
    finally:
        stop.set()
        thread.join()


def test_an_hmc_run_goes_on_bit_for_bit_on_another_device_too(native, path):
    chain = lattice.HMC("hot", 5.7, (4, 2), steps=3, seed=(1 << 64) - 1, device=native)
    history = chain.run(2)
    octozip.checkpoint(path, {"chain": chain, "history": history})
    rest = chain.run(3)
    assert rest.accepted.any()

    blank = lattice.HMC("cold", 1.0, (4, 2), device=native)
    for state in (octozip.resume(path, device=native), octozip.resume(path, {"chain": blank})):
        assert (state["history"].plaquette == history.plaquette).all()
        assert state["chain"].run(3).tobytes() == rest.tobytes()
        assert state["chain"].numpy().tobytes() == chain.numpy().tobytes()
    assert state["chain"] is blank

    moved = octozip.resume(path, {"chain": lattice.HMC("cold", 1.0, (4, 2), device="reference")}, device=native)
    assert moved["chain"].run(3).tobytes() == rest.tobytes()
    assert moved["chain"].numpy().tobytes() == chain.numpy().tobytes()
    with pytest.raises(ValueError, match="differs from the checkpoint's in its dims"):
        octozip.resume(path, {"chain": lattice.HMC("cold", 1.0, (2, 4), device="reference")}, device=native)


def plain_values():
    return {
        "plain": [None, True, 1 << 100, -0.0, 0.1, "é\udc80", (1, [2]), {"kind": "loom"}, -np.inf],
        "a.b": np.arange(6, dtype=np.int16).reshape(2, 3).T,
        "a": {"b": np.float32(0.1)},
    }


def test_plain_values_keep_their_types_and_bits(native, path):
    rng, other = np.random.Generator(np.random.MT19937(3)), random.Random(4)
    generators = {"numpy": rng.bit_generator.state, "python": other.getstate()}
    arrays = [native.array(np.float32([1, 2])), native.array(np.uint8([[3]]))]
    octozip.checkpoint(path, {"values": plain_values(), "nan": NAN, "arrays": arrays, **generators})
    expected = rng.random(), other.random()

    target = native.zeros(2, np.float32)
    state = octozip.resume(path, {"arrays": [target]})
    assert repr(state["values"]) == repr(plain_values())
    assert struct.pack("d", state["nan"]) == struct.pack("d", NAN)
    assert state["arrays"][0] is target and [each.numpy().tolist() for each in state["arrays"]] == [[1, 2], [[3]]]
    rng.bit_generator.state = state["numpy"]
    other.setstate(state["python"])
    assert (rng.random(), other.random()) == expected


def fixture_state(pool, is_filled):
    """What the fixture was made of, or else the same things empty."""
    stack, box = pool.stack(), pool.mailbox(2, 2)
    own, inner = stack.boot(1, 1, 3), stack.stack().boot(globals_size=1, precision="f16")
    if not is_filled:
        return {"stack": stack, "box": box}
    own.globals[:], own.registers[31:], own.metrics[:], own.control.bits[:] = [1, 2, 3], 4, 5, 6
    own.set_heap([7, 8])
    inner.globals[:] = [0.5, -2]
    box.send(own.globals[:1])
    box.receive(own.globals)
    box.send(own.globals[1:])
    box.send(inner.globals)
    chain = lattice.HMC("cold", 5.5, (2, 2), steps=2, seed=9, trajectories=11, device="reference")
    rest = {"values": plain_values(), "records": np.rec.array([(1, 2.5)], "u1,f4"), "chain": chain}
    return {"stack": stack, "box": box, "array": loomc.device_of(pool).array(np.int32([-1])), **rest}


def test_version_1_resumes(pool):
    state = octozip.resume(FIXTURE, fixture_state(pool, is_filled=False))
    own, inner = state["stack"].looms
    held = [getattr(own, name).numpy().tolist() for name in ("registers", "metrics", "globals", "heap")]
    assert held == [[0] * 31 + [4], [5] * 8, [1, 2, 3], [7, 8]] and bits(own)["control"] == [6] * 8
    assert (state["box"].sent, state["box"].depth, inner.globals.numpy().tolist()) == (3, 2, [0.5, -2])
    assert state["box"].receive(own.globals) == 2 and own.globals.numpy().tolist() == [2, 3, 3]
    with pytest.raises(ValueError, match="the message is f16"):
        state["box"].receive(own.globals)
    assert repr(state["values"]) == repr(plain_values())
    assert state["records"].f1.tolist() == [2.5] and state["array"].numpy().tolist() == [-1]
    chain = state["chain"].state()
    assert (chain.pop("links") == np.eye(3)).all()
    expected = {"dims": (2, 2), "beta": 5.5, "steps": 2, "seed": 9, "trajectories": 11, "precision": "f64"}
    assert chain.items() >= expected.items()


def test_what_does_not_fit_changes_nothing(pool, native, path):
    saved, large = pool.boot(globals_size=2), pool.stack()
    saved.globals[:] = 1
    large.boot().set_heap(np.zeros(100))
    octozip.checkpoint(path, {"a": saved, "b": large, "c": native.zeros(1, np.float32)})
    loom, tight, good, empty = pool.boot(globals_size=2), pool.stack(budget=100), pool.stack(), pool.stack()
    tight.boot(), good.boot()
    for state, error, message in [
        ({"a": loom}, ValueError, "'b' is a stack in the checkpoint"),
        ({"a": loom, "b": saved}, ValueError, "the kind of 'b' is 'loom', and in the checkpoint it is 'stack'"),
        ({"a": loom, "b": empty}, ValueError, r"'b' holds \[\], and in the checkpoint it holds \[loom\]"),
        ({"a": loom, "b": tight}, OverBudget, "over its budget"),
        ({"a": loom, "b": good, "d": [saved]}, ValueError, r"no Loom at 'd\.0'"),
        ({"a": loom, "b": good, "c": native.zeros(2, np.float32)}, ValueError, r"'c' is float32 \(2,\)"),
        ({"a": pool.boot(globals_size=3), "b": good}, ValueError, "globals_size of 'a' is 3"),
        ({"a": pool.boot(globals_size=2, precision="f16"), "b": good}, ValueError, "precision of 'a' is 'f16'"),
        (loom, TypeError, "a state is a dict"),
    ]:
        with pytest.raises(error, match=message):
            octozip.resume(path, state)
    data = path.read_bytes()
    for at in range(0, len(data), 41):
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with pytest.raises(octozip.FormatError):
            octozip.resume(path, {"a": loom, "b": good})
    assert loom.globals.numpy().tolist() == [0, 0] and len(good.main.heap) == 0


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "not a checkpoint"),
        ({"checkpoint": 2}, "has version 2"),
        ({"checkpoint": 1, "state": [1]}, "state is wrong"),
        ({"checkpoint": 1, "state": {"kind": "dict", "items": {"x": {"kind": "array", "array": "x"}}}}, "is wrong"),
    ],
)
def test_other_files_are_refused(native, path, metadata, message):
    octozip.save(path, {}, metadata=metadata)
    with pytest.raises(octozip.FormatError, match=message):
        octozip.resume(path, device=native)


def test_a_refused_checkpoint_keeps_the_last(pool, step, path):
    waiting, failed, closed, circle = pool.stack(), pool.stack(), pool.boot(), []
    waiting.boot(globals_size=1), failed.boot(globals_size=1), closed.close(), circle.append(circle)
    waiting.receive_from(pool.mailbox(1, 1))
    waiting.submit()
    failed.main.dispatch(step, 1, 1, groups=1)
    failed.main.park()
    with pytest.raises(LoomError):
        failed.run()
    path.write_bytes(b"old")
    for value, error, message in [
        (waiting, LoomError, "not done"),
        (pool, LoomError, "not done"),
        (failed, LoomError, "has failed"),
        (closed, LoomError, "closed"),
        (circle, ValueError, "holds itself"),
        ([print], TypeError, r"cannot hold builtin_function_or_method, which 'x\.0' is"),
        ({1: 2}, TypeError, "keys are not all strings"),
        (np.array([None]), TypeError, "cannot hold an array of object, which 'x' is"),
    ]:
        with pytest.raises(error, match=message):
            octozip.checkpoint(path, {"x": value})
    assert path.read_bytes() == b"old"


def test_scalars_cost_no_launches_of_their_own(native, path, monkeypatch):
    losses, launches, dispatch = [np.float32(each / 7) for each in range(100)], [], native._backend.dispatch
    monkeypatch.setattr(native._backend, "dispatch", lambda *args: launches.append(args[0]) or dispatch(*args))
    octozip.checkpoint(path, {"losses": losses}, device=native)
    assert octozip.resume(path, device=native) == {"losses": losses}
    # On lavapipe, a kernel whose loops may be long is dispatched again by the pipeline that resumes it.
    assert len(launches) <= 2
