"""`loomc zip` and `loomc unzip`."""

import hashlib
import io
import json
import os
import struct
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from loomc.lib import octozip
from loomc.lib.octozip import _containers, _decoder, _digest, _writer
from tests.lib.octozip import oracle
from tests.lib.octozip.samples import FIXTURE, FIXTURE_ERROR, bfloat16, field, fixture_arrays, noise, takagi, widened


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, native):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loomc, "device", lambda name=None, real=loomc.device: real(name or native))


def npy(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, version)
    return file.getvalue()


def safetensors(**tensors):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, (kind, values) in tensors.items():
        header[name] = {"dtype": kind, "shape": values.shape, "data_offsets": [len(body), len(body) + values.nbytes]}
        body += values.tobytes()
    text = json.dumps(dict(reversed(header.items()))).encode() + b"  "
    return struct.pack("<Q", len(text)) + text + body


def gguf(**tensors):
    """Each tensor is a type's number, its axes from the innermost, and its bytes."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    head, body = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 3), b""
    head += text("tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("bc")
    head += (
        text("scores") + struct.pack("<IIQ2f", 9, 6, 2, 1, 2) + text("general.alignment") + struct.pack("<II", 4, 64)
    )
    for name, (kind, axes, raw) in tensors.items():
        head += text(name) + struct.pack(f"<I{len(axes)}QIQ", len(axes), *axes, kind, len(body))
        body += raw + bytes(-len(raw) % 64)
    return head + bytes(-len(head) % 64) + body


def q4_0(weights):
    groups = weights.reshape(-1, 32)
    scales = groups[np.arange(len(groups)), np.abs(groups).argmax(1), None] / -8
    codes = np.minimum(groups / scales + 8.5, 15).astype(np.uint8)
    return np.hstack([scales.astype("<f2").view(np.uint8), codes[:, :16] | codes[:, 16:] << 4]).tobytes()


def round_trip(content, *flags):
    Path("in").write_bytes(content)
    assert main(["zip", "in", "-o", "packed", *flags]) == 0 and main(["unzip", "packed", "-o", "out"]) == 0
    with octozip.open("packed") as archive:
        assert archive.source_hash == hashlib.sha256(content).hexdigest()
        return Path("out").read_bytes(), {name: each for name, each in archive.items() if name[0] != "<"}


WEIGHTS = bfloat16(np.random.default_rng(0).normal(0, 0.1, (256, 512)))
SMALL = {
    "npy": npy(np.arange(6.0)),
    "safetensors": safetensors(a=("F32", np.ones(3, "f4")), b=("BF16", WEIGHTS[0, :4])),
    "gguf": gguf(a=(0, [3], bytes(12)), b=(2, [32, 1], bytes(18))),
}


@pytest.mark.parametrize(
    "content", [b"", b"x", b"hello\r\n" * 1001, b"GGUF is a format", bytes(range(251)) * 9], ids=len
)
def test_any_file_comes_back(content):
    warnings.simplefilter("default")
    assert round_trip(content) == (content, {})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(version):
    values = field(30, 20)
    for given in (values, values.T, values.astype(">f4"), np.zeros(9, "i2,f4"), np.float32(3)[...], np.zeros((0, 2))):
        content = npy(given, version) + b"more"
        back, entries = round_trip(content)
        name, stored = ("array.T", given.T) if np.isfortran(given) else ("array", given)
        assert back == content and list(entries) == [name]
        assert (entries[name].dtype, entries[name].shape) == (stored.dtype, stored.shape)
    named = np.zeros(3, [("温度" if version == (3, 0) else "été", "f4")])
    assert round_trip(npy(named, version))[1]["array"].dtype == named.dtype
    for fields in ([("a", ("f4", 2), 3)], [("a", [(("title", "b"), "f4")])]):
        content = npy(np.ones(3, fields), version)
        assert round_trip(content)[0] == content
    content = npy(np.array([{}, 1]), version)
    assert round_trip(content) == (content, {})


def fixture_files():
    """What gguf1.octozip was made of, and safetensors1.octozip within FIXTURE_ERROR, in blocks of 4,800 words."""
    records = noise(40 * 144, 8).reshape(40, 144) >> (np.arange(144) % 18 < 2).astype(np.uint64) * 6
    tensors = {
        "Q4_0": (2, [1024, 10], (records & 0x93).astype("u1")),
        "Q4_K": (12, [256, 20], (records[:20] & 0x81).astype("u1")),
        "bf16": (30, [100, 100], (noise(10000, 2) * 41 << 7).astype("<u2")),
        "fields of 2": (25, [1100], (noise(1100, 11) >> (np.arange(1100) < 1024).astype(np.uint64) * 9).astype("<i2")),
        "fields of 4": (26, [99], noise(99, 19).astype("<i4")),
        "walk": (26, [99], np.cumsum(noise(99, 8).astype(int) - 128).astype("<i4")),
        "ramp": (27, [999], np.cumsum(np.resize([0, 70, -3, 9], 999)).astype("<i8")),
    }
    curve = takagi(2048) / 1024
    floats = {"b": ("BF16", bfloat16(curve[::4] / 16)), "c": ("C64", (curve[:99] * (2 + 1j)).astype("c8"))}
    return (
        gguf(**{name: (kind, axes, each.tobytes()) for name, (kind, axes, each) in tensors.items()}),
        floats | {"d": ("F64", curve)},
    )


def test_files_that_version_1_zipped_come_back():
    exact, floats = fixture_files()
    assert main(["unzip", str(FIXTURE.with_name("gguf1.octozip")), "-o", "out"]) == 0
    assert Path("out").read_bytes() == exact

    path = FIXTURE.with_name("safetensors1.octozip")
    expected = oracle.read(path.read_bytes())
    assert main(["unzip", str(path), "-o", "out"]) == 0 and Path("out").read_bytes() == b"".join(expected.values())
    assert safetensors(**floats).startswith(expected["<bytes at 0>"])
    for name, (kind, given) in floats.items():
        back, real = np.frombuffer(expected[name], given.dtype), widened if kind == "BF16" else np.asarray
        assert 0 < np.abs(real(back) - real(given)).max() <= FIXTURE_ERROR


def test_a_lossy_npy_keeps_its_header_and_its_bound(capsys):
    values = np.asfortranarray(field(90, 120), np.float32)
    back = np.load(io.BytesIO(round_trip(npy(values), "--abs-error", "0.002")[0]))
    assert back.flags.f_contiguous and 0 < np.abs(back - values).max() <= 0.002
    assert "each float within 0.002" in capsys.readouterr().err and Path("packed").stat().st_size < values.nbytes / 8


def test_safetensors():
    content = safetensors(w=("BF16", WEIGHTS), odd=("U8", np.ones(3, "u1")), new=("F4", np.ones(2, "u1")))
    back, entries = round_trip(content)
    assert back == content and list(entries) == ["w", "odd"]
    assert (entries["w"].format, entries["w"].shape) == ("bf16", (256, 512))
    assert len(content) / Path("packed").stat().st_size > 1.48
    back, entries = round_trip(content, "--rel-error", "0.01")
    lossy = np.frombuffer(back[-5 - WEIGHTS.nbytes : -5], np.uint16).reshape(WEIGHTS.shape)
    assert 0 < np.abs(widened(lossy) - widened(WEIGHTS)).max() <= 0.01 * np.ptp(widened(WEIGHTS))


def test_gguf():
    quantised = q4_0(widened(WEIGHTS))
    content = gguf(q=(2, [512, 256], quantised), norm=(0, [5], bytes(20)), new=(99, [4], b"1234"))
    back, entries = round_trip(content, "--block-size", "8192")
    assert back == content and list(entries) == ["q", "norm"]
    assert (entries["q"].format, entries["q"].shape, entries["q"].block_bytes % 18) == ("Q4_0", (256, 288), 0)
    assert len(quantised) / entries["q"].stored_bytes > 1.07


@pytest.mark.parametrize("kind", SMALL)
def test_a_damaged_container_is_still_covered_exactly(kind):
    warnings.simplefilter("ignore")
    content = SMALL[kind]
    variants = [content[:length] for length in range(len(content))]
    for place in range(len(content)):
        variants += [content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :] for bit in (1, 16, 128)]
    for variant in variants:
        end = 0
        for offset, array in _containers.segments(io.BytesIO(variant), "in", len(variant)):
            assert offset == end
            end += array.nbytes
        assert end == len(variant)


def test_what_cannot_be_done_as_asked_gets_a_warning(capsys):
    warnings.simplefilter("default")
    assert round_trip(SMALL["npy"][:-1], "--abs-error", "1")[0] == SMALL["npy"][:-1]
    assert capsys.readouterr().err.splitlines()[:2] == [
        "loomc: warning: in is not valid .npy, so it is stored as plain bytes: it ends before 'array' does",
        "loomc: warning: in has no known arrays of little-endian floats, so it is stored without loss",
    ]


def test_default_names_replace_nothing(capsys):
    Path("a.bin").write_bytes(b"abc")
    assert main(["zip", "a.bin"]) == 0
    assert capsys.readouterr().err.startswith("a.bin -> a.bin.octozip: 3 bytes in ")
    assert main(["unzip", "a.bin.octozip"]) == 1 and "a.bin: error: this exists already" in capsys.readouterr().err
    os.remove("a.bin")
    assert main(["unzip", "a.bin.octozip", "-q"]) == 0 and Path("a.bin").read_bytes() == b"abc"
    assert capsys.readouterr().err == ""


def test_a_source_file_is_not_replaced(capsys):
    Path("a.bin").write_bytes(b"abc")
    Path("k.flow").write_text("print(1)")
    assert main(["zip", "a.bin", "-o", "k.flow"]) == 1 and "does not write .flow" in capsys.readouterr().err
    assert Path("k.flow").read_text() == "print(1)"


def test_a_private_file_stays_private():
    Path("in").touch(0o600)
    round_trip(b"secret")
    assert [os.stat(name).st_mode & 0o777 for name in ("packed", "out")] == [0o600] * 2


@pytest.mark.parametrize("name", ["a\0b", "a" * 65532], ids=len)
def test_a_name_that_npz_cannot_hold_is_refused(name, capsys):
    octozip.save("in", {name: [1]})
    assert main(["unzip", "in", "-o", "out"]) == 1 and "cannot have an array named 'a" in capsys.readouterr().err
    assert os.listdir() == ["in"]


def test_standard_output(capfdbinary):
    Path("in").write_bytes(b"abc" * 99)
    assert main(["zip", "in", "-o", "-"]) == 0
    Path("packed").write_bytes(capfdbinary.readouterr().out)
    assert main(["unzip", "packed", "-o", "-"]) == 0 and capfdbinary.readouterr().out == b"abc" * 99


def test_saved_arrays_become_numpy_files(capsys):
    assert main(["unzip", str(FIXTURE), "-o", "all.npz"]) == 0
    with np.load("all.npz") as loaded:
        assert list(loaded) == list(fixture_arrays()) and np.array_equal(loaded["rows"], fixture_arrays()["rows"])
    assert main(["unzip", str(FIXTURE), "-o", "all.npy"]) == 1 and "holds one array" in capsys.readouterr().err
    octozip.save("one.octozip", {"x": np.arange(7, dtype="i4").view([("温度", "i4")])})
    assert main(["unzip", "one.octozip", "-o", "x.npy"]) == 0
    assert np.load("x.npy", mmap_mode="r")["温度"].tolist() == list(range(7))
    assert main(["unzip", str(FIXTURE), "--list", "--test"]) == 0
    assert "lossy holes: float32 (20, 32), within 0.01\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("zip missing -o out", "missing: error: cannot read the file: No such file or directory"),
        ("zip . -o out", ".: error: cannot read the file: Is a directory"),
        ("zip pipe -o out", "pipe: error: this is a pipe or a device"),
        ("zip plain -o no/out", "no/out: error: cannot write the output: No such file or directory"),
        ("zip plain -o .", ".: error: cannot write the output: Is a directory"),
        ("zip plain -o new/", "new/: error: the output needs a file's name"),
        ("zip plain -o ./plain", "plain: error: the output would replace the input"),
        ("zip plain -o out --device none", "plain: error: there is no device 'none'"),
        ("unzip plain -o out", "plain: error: this is not an .octozip file"),
        ("unzip cut -o out", "cut: error: the file is cut short"),
        ("unzip flipped -o out", "flipped: error: block 0 of 'holder', at byte 80, is damaged"),
        ("unzip flipped --test", "flipped: error: block 0"),
        ("unzip flipped", "flipped: error: the name does not end in .octozip"),
    ],
)
def test_errors_are_located_and_write_nothing(line, message, capsys):
    data = FIXTURE.read_bytes()
    files = {"plain": b"text", "cut": data[:-1], "flipped": data[:80] + b"\xff" + data[81:], "out": b"old"}
    for name, content in files.items():
        Path(name).write_bytes(content)
    os.mkfifo("pipe")
    assert main(line.split()) == 1 and capsys.readouterr().err.startswith(message)
    assert {name: Path(name).read_bytes() for name in os.listdir() if name != "pipe"} == files


@pytest.mark.parametrize("flags", ["--abs-error=-1", "--rel-error=nan", "--abs-error=0,1", "--block-size=255"])
def test_wrong_flags(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["zip", "in", flags])
    assert "expected a" in capsys.readouterr().err


def test_a_source_that_changes_is_refused():
    Path("in").write_bytes(bytes(100))
    with pytest.raises(octozip.FormatError, match="changed while it was being read"):
        octozip.zip_file("in", "out", progress=lambda done, total: Path("in").write_bytes(bytes(101)))
    assert os.listdir() == ["in"]


def test_memory_is_bounded_and_progress_is_shown(monkeypatch, capsys):
    monkeypatch.setattr(_writer, "BATCH_BYTES", 1 << 18)
    monkeypatch.setattr(_writer, "FAR_AHEAD", 3)
    monkeypatch.setattr(_digest, "CHUNK_BYTES", 1 << 14)
    monkeypatch.setattr(_decoder.batches, "__defaults__", (1 << 18,))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    round_trip(b"compile the kernels")
    Path("in").write_bytes(np.random.default_rng(1).bytes(12 << 20))
    tracemalloc.start()
    try:
        assert main(["zip", "in", "-o", "packed"]) == 0 and main(["unzip", "packed", "-o", "out"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 << 20 and Path("out").read_bytes() == Path("in").read_bytes()
    assert "% of 12.6 MB" in capsys.readouterr().err


def test_an_archive_tells_a_file_from_arrays():
    Path("in").write_bytes(b"abc")
    octozip.zip_file("in", "packed")
    with octozip.open("packed") as archive:
        assert archive.is_file and not octozip.compress({"in": b"abc"}).is_file
