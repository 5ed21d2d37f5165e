"""`loomc cosim`."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.cli.kernel_inputs import Inputs
from loomc.cli.main import main
from tests.conftest import ROOT
from tests.cosim.test_faults import SPIN

SAXPY, HASH = (str(ROOT / "examples" / each) for each in ("saxpy.flow", "cosim/hash.flow"))


def test_it_takes_inputs_and_writes_a_waveform(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(5, dtype=">f4"))
    assert main(["cosim", SAXPY, "--input", "x=x.npy", "--input", "a=2.5", "--waveform", "run.vcd"]) == 0
    said = capsys.readouterr().out
    assert re.fullmatch(r"epoch 1: PASS saxpy under exact\(\): 0 of 5 differ, [\d,]+ cycles\nPASS: 1 of 1 .*\n", said)
    waveform = Path("run.vcd").read_text()
    assert "$scope module core3" in waveform and f"b{0x40200000:032b} " in waveform


def test_inputs_take_their_parameters_types_and_only_open_arrays_set_the_size(tmp_path):
    source = "kernel fn k(points: [vec2<f32>], mut n: [u32], mask: u32, a: f32, v: vec4<f32>)\n  n[0] = mask\nend"
    kernel = loomc.compile(source, "flow")["k"]
    np.save(path := tmp_path / "points.npy", np.full((3, 2), 0.1))
    given = {"points": str(path), "mask": "0xFF00", "a": ".5", "v": "[1, 2, 3, 4]"}
    points, n, mask, a, _ = Inputs([kernel], given, None, 256, 0).of(kernel)
    assert (points.tobytes(), n.shape, mask, a) == (np.full(6, 0.1, np.float32).tobytes(), (3,), 65280, 0.5)


@pytest.mark.parametrize("flag", ["--rtl", "--connect"])
def test_an_empty_value_does_not_stand_for_the_fabric(flag, capsys):
    with pytest.raises(SystemExit):
        main(["cosim", SAXPY, flag, ""])
    assert f"{flag} cannot be empty" in capsys.readouterr().err


def test_a_file_that_is_given_twice_is_two_epochs(capsys):
    assert main(["cosim", HASH, HASH, "--size", "4"]) == 0
    assert "epoch 2: PASS hash" in capsys.readouterr().out


def test_a_mismatch_is_a_failure(faulty_rtl, capsys):
    assert main(["cosim", SAXPY, HASH, "--rtl", str(faulty_rtl)]) == 1
    assert re.search(r"epoch 2: FAIL hash .*\n  hashes\[0\] is .*\nFAIL: 1 of 2", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "apt install verilator"),
        (["--input", "b=1"], "no kernel has an argument 'b'"),
        (["--input", "x=none.npy"], "none.npy: error: cannot read"),
        (["--input", "a=two"], "must be a .npy file, a number"),
        (["--input", "x=[1, [2]]"], "'x' has rows of different lengths"),
        (["--input", "x=" + "[" * 5000], "must be a .npy file, a number"),
        (["--rtl", "none"], "none is not a folder with .sv"),
        ([str(ROOT / "examples" / "histogram.flow")], "histogram.flow:10:10: error: the fabric has no workgroup"),
    ],
)
def test_a_mistake_gets_a_message(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LOOMC_CACHE", str(tmp_path))
    monkeypatch.setenv("VERILATOR_PATH", str(tmp_path / "none"))
    assert main(["cosim", SAXPY, *flags]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_it_ends_it_leaves_no_process(ending, tmp_path):
    def living():
        found = subprocess.run(
            ["grep", "-lzsxF", f"TMPDIR={tmp_path}", *Path("/proc").glob("[0-9]*/environ")], stdout=-1
        )
        return found.stdout.split()

    (tmp_path / "spin.flow").write_text(SPIN)
    command = [sys.executable, "-m", "loomc", "cosim", SAXPY, tmp_path / "spin.flow"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}, stdout=-1, stderr=-1) as process:
        assert b"PASS saxpy" in process.stdout.readline()
        assert len(living()) == 3
        process.send_signal(ending)
        assert process.communicate()[1] == b""
    for _ in range(200):
        if living():
            time.sleep(0.1)
    assert living() == []
