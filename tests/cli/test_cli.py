"""The commands, as a user meets them."""

import io
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import loomc
from loomc.cli import opt
from loomc.cli.main import main
from tests.conftest import ROOT

EXAMPLES = ROOT / "examples"
SAXPY = str(EXAMPLES / "saxpy.flow")
WGSL = """override größe: u32 = 4;
@group(0) @binding(0) var<storage, read_write> café: array<f32>;
@compute @workgroup_size(größe)
fn main(@builtin(local_invocation_index) i: u32) {
    café[i] *= 2.0; // doubled
}
"""
FLOW = """kernel fn k(mut café: [f32])
    let größe = global_id().x // the index
    café[größe] *= 2.0
end
"""
EMITTERS = """
fn emit(path, factor)
  ir_new()
  let b = ir_block("entry")
  ir_store_output(b, ir_fmul(b, ir_load_input(b), factor))
  ir_term_return(b)
  ir_emit_spirv(path)
end
emit("kernels/double.spv", 2)
emit("../triple.spv", 3)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def put(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_it_writes_valid_spirv_beside_nothing_else(spirv_tools, capsys):
    assert main([SAXPY, "-o", "out.spv", "--validate"]) == 0
    assert main([SAXPY]) == 0
    assert sorted(os.listdir()) == ["out.spv", "saxpy.spv"]
    assert Path("out.spv").read_bytes() == loomc.load(SAXPY).spirv
    assert capsys.readouterr() == ("", "")


def test_text_formats_go_to_standard_output(spirv_tools, capsys):
    assert main([put("k.wgsl", WGSL), "--emit", "json", "-D", "größe=0x10u"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["entry_points"]
    assert entry["workgroup_size"] == [16, 1, 1]
    assert entry["bindings"][0]["layout"]["element"]["type"] == "f32"
    assert main([SAXPY, "--emit", "spvasm"]) == 0
    assert 'OpEntryPoint GLCompute %saxpy "saxpy"' in capsys.readouterr().out


def test_emitted_ir_compiles_and_goes_through_loomc_opt(spirv_tools, capsys, monkeypatch):
    assert main([SAXPY, "-O0", "-o", "k.mlir"]) == 0
    assert main(["k.mlir", "--validate"]) == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("k.mlir").read_bytes())))
    assert "loom.fma" not in Path("k.mlir").read_text()
    assert opt.main(["-p", "fuse-fma,dce"]) == 0
    assert "loom.fma" in capsys.readouterr().out


def test_several_kernels_need_an_entry_or_a_folder(capsys):
    put("both.flow", EMITTERS)
    assert main(["both.flow", "-o", "out.spv"]) == 1
    assert "several kernels: double, triple" in capsys.readouterr().err
    assert main(["both.flow", "-o", "all/"]) == 0
    assert main(["both.flow", "--entry", "triple", "-o", "out.spv"]) == 0
    assert sorted(os.listdir("all")) == ["double.spv", "triple.spv"]
    assert Path("all/triple.spv").read_bytes() == Path("out.spv").read_bytes() != Path("all/double.spv").read_bytes()
    assert sorted(os.listdir()) == ["all", "both.flow", "out.spv"]


@pytest.mark.parametrize(
    ("name", "text", "flags", "start"),
    [
        ("k.flow", "kernel fn k(\nend", [], "k.flow:1:12: error: "),
        ("k.flow", "kernel fn k(a: f32, b: u32)\n let c = a + b\nend", [], "k.flow:2:10: error: cannot add"),
        ("k.wgsl", "fn f( {", [], "k.wgsl:1:7: error: expected"),
        ("k.wgsl", "", [], "k.wgsl: error: there is no @compute function"),
        ("k.wgsl", WGSL, ["--entry", "mian"], "k.wgsl: error: there is no kernel 'mian'"),
        ("k.wgsl", WGSL, ["-D", "grose=1"], "k.wgsl: error: -D grose: there is no such override"),
        ("k.wgsl", WGSL, ["-D", "größe=-1"], "k.wgsl:1:10: error: -1 does not fit in u32"),
        ("k.wgsl", WGSL, ["--include", "gone.wgsl"], "gone.wgsl: error: cannot read"),
        ("k.txt", WGSL, [], "k.txt: error: cannot tell this file's language"),
        ("k.mlir", "loom.return", [], "k.mlir:1:1: error: "),
        ("gone.flow", None, [], "gone.flow: error: cannot read this file: No such file"),
    ],
)
def test_bad_input_gets_one_message_and_keeps_the_old_output(capsys, name, text, flags, start):
    put("out.spv", "old")
    assert main([name if text is None else put(name, text), "-o", "out.spv", *flags]) == 1
    message = capsys.readouterr().err
    assert message.startswith(start)
    assert message.count("error:") == 1
    assert Path("out.spv").read_text() == "old"


def test_an_unwritable_output(capsys, monkeypatch):
    assert main([SAXPY, "-o", "no/such/folder.spv"]) == 1
    assert capsys.readouterr().err == "no/such/folder.spv: error: cannot write the output: No such file or directory\n"

    class FullDisk(io.FileIO):
        def write(self, data):
            super().write(data[:8])
            raise OSError(28, "No space left on device")

    put("out.spv", "old")
    real = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, mode="r", **more: FullDisk(path, mode) if mode == "wb" else real(path, mode, **more)
    )
    assert main([SAXPY, "-o", "out.spv", "--no-cache"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert (os.listdir(), Path("out.spv").read_text()) == (["out.spv"], "old")


def test_an_output_keeps_its_link_and_its_mode_and_is_never_an_input(capsys):
    os.chmod(put("real.spv", "old"), 0o640)
    os.symlink("real.spv", "link.spv")
    assert main([SAXPY, "-o", "link.spv"]) == 0
    assert Path("link.spv").is_symlink()
    assert (stat.S_IMODE(os.stat("real.spv").st_mode), Path("real.spv").read_bytes()[:4]) == (0o640, b"\x03\x02#\x07")
    assert main([put("k.wgsl", WGSL), "-o", "./k.wgsl"]) == 1
    assert "would overwrite an input" in capsys.readouterr().err
    assert main([SAXPY, "-o", put("used.flow", "let n = 1")]) == 1
    assert Path("used.flow").read_text() == "let n = 1"


@pytest.mark.parametrize("redirection", ["/dev/stdout >>", "/dev/fd/3 3>>"])
def test_an_output_that_the_shell_opened_keeps_what_it_held(redirection):
    put("log", "before\n")
    subprocess.run(f'"{sys.executable}" -m loomc "{SAXPY}" --emit json -o {redirection} log', shell=True, check=True)
    first, rest = Path("log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["entry_points"][0]["name"]) == ("before", "saxpy")


@pytest.mark.parametrize("args", [[], [SAXPY, "-O7"], [SAXPY, "-D", "N"], [SAXPY, "--emit", "exe"], ["check"]])
def test_misuse_exits_with_2(args):
    with pytest.raises(SystemExit) as caught:
        main(args)
    assert caught.value.code == 2


def test_check_goes_through_every_file_and_writes_nothing(capsys):
    names = [put("a.wgsl", "fn f() { g(); }"), put("library.wgsl", "override n: u32;"), put("c.flow", "let x = ")]
    assert main(["check", *names, SAXPY]) == 1
    assert [line.split(":")[0] for line in capsys.readouterr().err.splitlines() if "error" in line] == names[::2]
    assert main(["check", names[1], SAXPY]) == 0
    assert sorted(os.listdir()) == sorted(names)


@pytest.mark.parametrize(("no_colour", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour(capsys, monkeypatch, no_colour, coloured):
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["check", put("a.wgsl", "fn")])
    assert ("\x1b[" in capsys.readouterr().err) == coloured


def test_devices_lists_the_names_that_open(vulkan, capsys):
    assert main(["devices"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("vulkan ")
    assert vulkan.name in lines[0]
    assert lines[-1].startswith("reference ")


@pytest.mark.parametrize(("name", "text"), [("k.wgsl", WGSL), ("k.flow", FLOW)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
    ],
)
def test_however_a_file_is_saved_it_is_the_same_kernel(name, text, save):
    Path(name).write_bytes(save(text))
    assert loomc.load(name, cache=False).spirv == loomc.compile(text, lang=name[2:], cache=False).spirv


def test_another_encoding_is_refused_where_it_shows(capsys):
    Path("k.flow").write_bytes(FLOW.encode("latin-1"))
    assert main(["k.flow"]) == 1
    assert capsys.readouterr().err.startswith("k.flow:1:20: error: this is not UTF-8 text")


@pytest.mark.parametrize(("word", "hint"), [("chek", "did you mean 'check'?"), ("compress", "run, unzip, zip")])
def test_an_unknown_command_names_the_known(word, hint, capsys):
    assert main([word, SAXPY]) == 2
    assert hint in capsys.readouterr().err


def test_check_takes_a_programs_streams_and_still_reads_their_other_stages(capsys):
    assert main(["check", *map(str, EXAMPLES.glob("*.flow"))]) == 0
    program = 'stream x = tap("x.csv")\nstream y = x |> subtract(min(x))\nstream z = y |> ema(0.1) |> {}(2)\n'
    assert main(["check", put("right.flow", program.format("scale"))]) == 0
    assert main(["check", put("wrong.flow", program.format("scal"))]) == 1
    assert "wrong.flow:3:29: error: unknown stage 'scal'" in capsys.readouterr().err


def test_closed_streams_change_no_status(monkeypatch):
    for name in ("stdin", "stdout", "stderr"):
        monkeypatch.setattr(sys, name, None)
    assert (main(["check", put("a.wgsl", "fn")]), main([SAXPY, "--emit", "json"])) == (1, 0)
