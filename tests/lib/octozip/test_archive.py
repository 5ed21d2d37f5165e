"""Saving, random access, decoding into device memory, and streams."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from loomc.lib import octozip
from loomc.lib.octozip import _ahead, _archive, _decoder, _streams, _writer
from loomc.runtime import OutOfMemory, Pool
from tests.lib.octozip import oracle
from tests.lib.octozip.samples import bfloat16, field, widened

VALUES = field(100, 256).astype(np.float32)


@pytest.fixture
def archive(native, path):
    """Its first array has a block for each row."""
    arrays = {"x": VALUES, "odd": np.arange(1027, dtype=np.uint8), "none": np.zeros(0), "last": np.arange(5)}
    octozip.save(path, arrays, block_size=256, device=native)
    with octozip.open(path, device=native) as opened:
        yield opened


@pytest.fixture
def small_batches(monkeypatch):
    for module in (_archive, _streams, _writer):
        monkeypatch.setattr(module, "BATCH_BYTES", 7000)
    monkeypatch.setattr(_streams, "_RESIDENT_BATCH_BYTES", 7000)
    monkeypatch.setattr(_decoder.batches, "__defaults__", (7000,))


def damage(path, block):
    offset = oracle.parts(path.read_bytes())[1][block][0]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes([path.read_bytes()[offset] ^ 4]))


def test_random_access_reads_no_other_block(archive, path):
    damage(path, 50)
    entry = archive["x"]
    assert np.array_equal(entry.numpy(7), VALUES[7]) and np.array_equal(entry.decode(blocks=-1).numpy(), VALUES[-1])
    assert np.array_equal(entry.numpy(slice(51, None)), VALUES[51:].ravel()) and entry.numpy(slice(9, 3)).size == 0
    assert archive["odd"].numpy(1).tolist() == [0, 1, 2]
    with pytest.raises(octozip.FormatError, match=r"block 50 of 'x', at byte [\d,]+, is damaged"):
        entry.numpy(slice(49, 52))
    with pytest.raises(IndexError, match="'x' has no block 100: it has 100"):
        entry.numpy(100)
    with pytest.raises(ValueError, match="step"):
        entry.numpy(slice(0, 9, 2))


@pytest.mark.parametrize("block_size", [256, 257, 333])
def test_many_batches_give_what_one_does(small_batches, native, block_size):
    arrays = {"x": VALUES[:37], "odd": np.arange(9027, dtype=np.uint8), "none": np.zeros(0), "last": np.arange(5)}
    archive = octozip.compress(arrays, block_size=block_size, device=native)
    expected = {name: each.tobytes() for name, each in arrays.items()}
    archive.verify()
    assert {name: each.decode().numpy().tobytes() for name, each in archive.items()} == expected
    assert {name: each.numpy().tobytes() for name, each in archive.stream()} == expected
    encoded = archive.upload(["odd", "x", "none", "last"])
    decoded = encoded.decode().numpy().tobytes()
    assert all(decoded[encoded.offsets[name] :].startswith(raw) for name, raw in expected.items())


@pytest.mark.parametrize("count", [1700, 9000])
def test_damage_leaves_the_target_alone(small_batches, path, native, count):
    """The smaller array has fewer bytes than a batch, and still its last block is in a second."""
    octozip.save(path, {"x": VALUES.ravel()[:count]}, block_size=256, device=native)
    damage(path, -1)
    out = native.zeros(count)
    with octozip.open(path) as archive, pytest.raises(octozip.FormatError):
        archive["x"].decode(out)
    assert not out.numpy().any()


def test_decoding_into_a_loom(archive, native):
    with Pool(native) as pool:
        words = pool.boot(globals_size=600).globals
        words[:] = 9
        archive["x"].decode(words[3:515], blocks=slice(4, 6))
        assert words.numpy().tolist() == [9] * 3 + VALUES[4:6].ravel().tolist() + [9] * 85
        with pytest.raises(ValueError, match="cannot decode 1,024 bytes into 2,400"):
            archive["x"].decode(words, blocks=0)
        with pytest.raises(TypeError, match="cannot decode float32 into f16"):
            archive["x"].decode(pool.boot(globals_size=256, precision="f16").globals, blocks=0)
        with pytest.raises(TypeError, match="cannot decode float32 into int32"):
            archive["x"].decode(native.empty(256, np.int32), blocks=0)
        with pytest.raises(TypeError, match="not ndarray"):
            archive["x"].decode(np.empty_like(VALUES))


def test_looms_and_device_arrays_are_sources(native):
    bits = bfloat16(VALUES[:8].ravel())
    with Pool(native) as pool:
        first, second = (pool.boot(globals_size=1024, precision="bf16").globals for _ in range(2))
        first.bits[:] = bits.view(np.uint32)
        archive = octozip.compress({"loom": first, "array": native.array(VALUES[0])}, abs_error=0.02)
        assert archive["loom"].format == "bf16" and archive["array"].decode().device is native
        back = archive["loom"].decode(second).bits.numpy().view(np.uint16)
    assert 0 < np.abs(widened(back) - widened(bits)).max() <= 0.02


def test_records_keep_the_bytes_between_their_fields(squeeze):
    raw = np.arange(160, dtype=np.uint8)
    records = raw.view(np.dtype("i1,f8", align=True))
    assert squeeze(records[::2]).numpy().tobytes() == raw.reshape(-1, 16)[::2].tobytes()


def test_too_little_memory_is_found_before_any_work(archive, native, monkeypatch):
    monkeypatch.setattr(native._backend, "limits", native._backend.limits._replace(memory_bytes=50_000))
    with pytest.raises(OutOfMemory, match=r"102,400 bytes do not fit .* decode them by blocks"):
        archive["x"].decode()
    assert np.array_equal(archive["x"].decode(blocks=3).numpy(), VALUES[3])


def test_a_target_may_be_larger_than_a_binding(small_batches, archive, native, monkeypatch):
    monkeypatch.setattr(native._backend, "limits", native._backend.limits._replace(storage_bytes=80_000))
    assert np.array_equal(archive["x"].decode().numpy(), VALUES)


def test_streaming(archive):
    stream = archive.stream("x", blocks=1)
    for row in VALUES:
        assert not stream.done
        name, piece = next(stream)
        assert name == "x" and np.array_equal(piece.numpy(), row)
    assert stream.done and not stream.ready and list(stream) == []
    assert [(name, len(piece)) for name, piece in archive.stream(["odd", "x"], blocks=64)] == [
        *(("odd", 1027), ("x", 64 * 256), ("x", 36 * 256))
    ]


def test_a_stream_reads_ahead_and_ends_at_damage(archive, path):
    damage(path, 2)
    with archive.stream(blocks=1, ahead=3) as stream:
        while not all(future.done() for _, future in stream._reads._pending):
            time.sleep(0.001)
        archive.close()
        assert stream.ready and np.array_equal([next(stream)[1].numpy() for _ in range(2)], VALUES[:2])
        with pytest.raises(octozip.FormatError, match="block 2 of 'x'"):
            next(stream)
        assert stream.done


def test_the_stream_of_higher_priority_is_read_first(archive, monkeypatch):
    monkeypatch.setattr(_ahead, "THREADS", 1)
    queue, gate, order, read = _ahead._Queue(), threading.Event(), [], _decoder.Batch.read
    monkeypatch.setattr(_ahead, "_queue", lambda process: queue)
    monkeypatch.setattr(_decoder.Batch, "read", lambda *args: order.append(args[0].parts[0].array.name) or read(*args))
    queue.submit(9, gate.wait)
    background, urgent = archive.stream("odd", blocks=1), archive.stream("last", priority=1)
    assert not urgent.ready
    gate.set()
    assert len(list(background)) == 2 and len(list(urgent)) == 1 and order == ["last", "odd", "odd"]


@pytest.mark.parametrize("on_host", [False, True])
def test_encoded_blocks_decode_in_a_graph_without_the_file(archive, native, on_host):
    encoded = archive.upload("x", on_host=on_host)
    archive.close()
    out = native.zeros(encoded.nbytes // 4, np.uint32)
    graph = native.record(lambda: encoded.decode(out))
    assert not out.numpy().any()
    graph.replay()
    assert out.numpy().tobytes() == VALUES.tobytes()
    with pytest.raises(ValueError, match="is closed"):
        archive["x"].numpy()


@pytest.mark.parametrize("on_host", [False, True])
def test_encoded_blocks_are_fetched_beside_other_work_and_decoded_from_there(archive, native, on_host, monkeypatch):
    monkeypatch.setattr(_streams, "BATCH_BYTES", 2 * archive["x"].block_bytes)
    monkeypatch.setattr(_streams, "_RESIDENT_BATCH_BYTES", 0)
    encoded, calls = archive.upload("x", on_host=on_host), []
    assert len(encoded._batches) > 1
    room, out = native.zeros(encoded.stored_bytes + 4, np.uint8), native.zeros(encoded.nbytes + 4, np.uint8)
    encoded.fetch(room, during=lambda: calls.append(1))
    encoded.decode_fetched(room, out)
    assert out.numpy().tobytes() == VALUES.tobytes() + bytes(4) and calls == [1]
    with pytest.raises(ValueError, match="bytes into 8"):
        encoded.fetch(native.zeros(8, np.uint8))


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        (VALUES, {}, TypeError, "a dict from names to arrays"),
        ({"x": [None]}, {}, TypeError, "'x' has the dtype object"),
        ({"x": np.zeros(1, [("a", ("f4", 2), 3)])}, {}, TypeError, "cannot be stored"),
        ({"x": np.zeros(1, [("a", [(("title", "b"), "f4")])])}, {}, TypeError, "cannot be stored"),
        ({"x": np.ma.array([1], mask=[1])}, {}, TypeError, "has a mask"),
        ({}, {"abs_error": -1}, ValueError, "absolute error must be finite"),
        ({}, {"rel_error": np.nan}, ValueError, "relative error must be finite"),
        ({}, {"metadata": {"x": {1}}}, TypeError, "JSON"),
        ({}, {"array_metadata": {"y": {}}}, ValueError, "metadata for 'y'"),
    ],
)
def test_a_refused_save_keeps_the_old_file(path, arrays, options, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        octozip.save(path, arrays, **options)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_a_save_is_flushed_before_and_after_its_rename(path, monkeypatch):
    path.write_bytes(b"old")
    seen = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append(path.read_bytes()[:4]))
    octozip.save(path, {})
    assert seen == [b"old", b"OZIP"]


def test_a_killed_save_leaves_only_the_old_file(path):
    path.write_bytes(b"old")
    script = "import os, sys; from loomc.lib import octozip; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    done = subprocess.run([sys.executable, "-c", script + "octozip.save(sys.argv[1], {})", path])
    assert done.returncode == -signal.SIGKILL and path.read_bytes() == b"old"
    assert sys.platform != "linux" or list(path.parent.iterdir()) == [path]
