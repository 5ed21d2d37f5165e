"""Checkpoints on a timer, written in the background."""

import errno
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.lib import lattice, octozip
from loomc.lib.octozip import _autosave
from loomc.runtime import Pool
from tests.lib.octozip import oracle


@pytest.fixture
def clock(monkeypatch):
    made = SimpleNamespace(now=0.0, monotonic=lambda: made.now)
    monkeypatch.setattr(_autosave, "time", made)
    return made


@pytest.fixture
def gate(monkeypatch):
    """No write starts until it is set."""
    opened, save = threading.Event(), _autosave.Snapshot.save
    monkeypatch.setattr(_autosave.Snapshot, "save", lambda *args: opened.wait() and save(*args))
    yield opened
    opened.set()


def test_the_timer_decides(native, path, clock):
    started = []
    with octozip.Autosave(path, 10) as autosave:
        for clock.now in range(0, 40, 4):
            started += [clock.now] * autosave.tick({"step": clock.now})
            autosave.wait()
            assert path.exists() == bool(started)
    assert started == [12, 24, 36] and octozip.resume(path, device=native) == {"step": 36}
    with pytest.raises(ValueError, match="closed"):
        autosave.tick({})


@pytest.mark.parametrize("compress", [False, True])
def test_the_program_goes_on_while_the_state_of_the_tick_is_written(native, path, gate, compress):
    with Pool(native) as pool, octozip.Autosave(path, 0, compress=compress) as autosave:
        loom, array, names = pool.boot(globals_size=999), native.zeros(7, np.int8), np.full(100_001, b"abc")
        state = {"loom": loom, "array": array, "names": names}
        loom.globals[:] = 1
        assert autosave.tick(state)
        loom.globals[:], names[:] = 2, b"xyz"
        array.assign(np.ones(7, np.int8))
        assert not autosave.tick(state) and not path.exists()
        gate.set()
        for value, name in ((1, b"abc"), (2, b"xyz")):
            autosave.wait()
            with octozip.open(path, device=native) as archive:
                archive.verify()
                saved = {key: entry.numpy().tobytes() for key, entry in archive.items()}
                assert (archive.ratio > 10) == compress
            expected = np.full(999, value, "f4").tobytes(), bytes([value - 1] * 7), name * 100_001
            assert (saved["loom.globals"], saved["array"], saved["names"]) == expected
            autosave.save(state)


def test_memory_is_prepared_and_reused_and_the_writer_needs_no_device(path, native, monkeypatch):
    state = {"x": native.array(np.arange(5000)), "y": np.zeros(3)}
    monkeypatch.setattr(loomc.Kernel, "__call__", None)
    with octozip.Autosave(path, 1e9) as autosave:
        assert not autosave.tick(state)
        room = autosave._snapshot._arrays["x"]
        autosave.save(state | {"y": np.ones(4, np.int8)})
        assert autosave._snapshot._arrays["x"] is room
    assert oracle.read(path.read_bytes()) == {"x": np.arange(5000).tobytes(), "y": bytes([1] * 4)}


@pytest.mark.parametrize("call", ["tick", "save", "wait", "close"])
def test_a_failed_write_is_raised_once_and_keeps_the_last_file(native, path, monkeypatch, call):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    autosave = octozip.Autosave(path, 0)
    autosave.save({"step": 1})
    autosave.wait()
    monkeypatch.setattr(os, "fsync", full)
    autosave.save({"step": 2})
    autosave._pending[0].exception()
    with pytest.raises(OSError, match="No space"):
        getattr(autosave, call)(*[{"step": 3}] * (call in ("tick", "save")))
    autosave.close()
    assert octozip.resume(path, device=native) == {"step": 1}


def test_what_cannot_be_saved_is_refused_at_the_first_tick(path):
    with pytest.raises(ValueError, match="seconds must be 0 or more"):
        octozip.Autosave(path, float("nan"))
    with pytest.raises(TypeError, match="cannot hold set, which 'x' is"):
        octozip.Autosave(path).tick({"x": {1}})
    chain = lattice.HMC("cold", 5.5, (2, 2), device="reference")
    chain.ranks = 2
    with pytest.raises(ValueError, match="call save at the same step"):
        octozip.Autosave(path).tick({"chain": chain})


PROGRAM = """
import os, sys, threading, numpy as np
from loomc.lib import octozip
def count(path, steps):
    autosave = octozip.Autosave(path, 0)
    for step in range(steps):
        autosave.save({"step": step, "x": np.full(100_000, step)})
"""


def test_a_program_that_never_closes_still_writes_or_warns(native, path):
    script = PROGRAM + "count(sys.argv[1], 2); count(sys.argv[1] + '.missing/file', 1)"
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert octozip.resume(path, device=native)["step"] == 1 and "missing/file was not written" in done.stderr


def test_a_kill_at_every_line_of_the_writer_leaves_a_whole_checkpoint(tmp_path):
    script = f"""{PROGRAM}
def trace(frame, *_):
    seen.add((frame.f_code, frame.f_lineno))
    if len(seen) > moment:
        os.kill(os.getpid(), 9)
    return trace
for moment in range(1000):
    seen, path = set(), f"{{sys.argv[1]}}/{{moment:03}}"
    if not (child := os.fork()):
        with octozip.Autosave(path) as autosave:
            autosave.save({{"step": 0, "x": np.zeros(100_000, int)}})
            autosave.wait()
            names = "replacing", "write", "write_directory"
            threading.settrace(lambda frame, *_: trace if frame.f_code.co_name in names else None)
            autosave.save({{"step": 1, "x": np.ones(100_000, int)}})
        os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -{signal.SIGKILL:d}:
        break
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    steps = []
    for each in sorted(tmp_path.glob("[0-9]*")):
        with octozip.open(each) as archive:
            steps.append(archive.metadata["state"]["items"]["step"])
        assert each.read_bytes()[80:800_080] == np.full(100_000, steps[-1]).tobytes()
    assert steps == sorted(steps) and steps.count(0) > 25 and steps.count(1) > 1


def test_bf16_and_views_are_saved(native, path):
    values = np.arange(12).reshape(3, 4).astype(loomc.as_dtype(loomc.bf16))
    with octozip.Autosave(path) as autosave:
        autosave.save({"host": values, "device": native.array(values)})
    state = octozip.resume(path, device=native)
    for each in (state["host"], state["device"].numpy()):
        assert each.dtype == values.dtype and np.array_equal(each, values)
    numbers = np.arange(4, dtype=np.float32).reshape(2, 2)
    assert np.array_equal(octozip.compress({"view": native.array(numbers).T})["view"].numpy(), numbers.T)


def test_nobody_waits_for_a_write_that_ctrl_c_kept_from_starting(path, monkeypatch):
    def interrupted(thread):
        raise KeyboardInterrupt

    autosave = octozip.Autosave(path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted)
        autosave.save({})
    assert not autosave._pending
