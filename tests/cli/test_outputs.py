"""No command or function loses a user's file, or shows it to others."""

import io
import os
import sys
from pathlib import Path

import pytest

from loomc.cli import opt
from loomc.cli.main import main
from loomc.lib import octozip
from loomc.support import paths

FILES = {
    "k.flow": "use module\nkernel fn k(mut x: [f32])\n x[0] = A + B\nend",
    "module.txt": "let A = 1.0",
    "included.txt": "let B = 2.0",
    "other.flow": "let C = 3.0",
    "ir.mlir": "// a remark\n",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    for name, text in FILES.items():
        Path(name).write_text(text)
    os.symlink("module.txt", "module.flow")
    mask = os.umask(0o022)
    yield
    os.umask(mask)


def redirect(monkeypatch, name, raw=b""):
    """As Windows has a stream that is no terminal."""
    monkeypatch.setattr(sys, name, stream := io.TextIOWrapper(io.BytesIO(raw), "cp1252"))
    return stream.buffer


def mode(name):
    return os.stat(name).st_mode & 0o777


@pytest.mark.parametrize(
    "command",
    [
        *(f"loomc k.flow --include included.txt -o {each}" for each in ("module.txt", "included.txt", "hard", "soft")),
        "loomc k.flow --include included.txt -o out/",
        *(f"loomc-opt k.flow -o {each}" for each in ("k.flow", "out/../k.flow", "hard", "module.txt", "other.flow")),
        "loomc-opt ir.mlir -o ./ir.mlir",
        "loomc-opt -o ir.mlir",
    ],
)
def test_a_source_is_never_overwritten(command, capsys, monkeypatch):
    os.link("k.flow", "hard")
    os.symlink("other.flow", "soft")
    os.mkdir("out")
    os.symlink("../module.txt", "out/k.spv")
    program, *args = command.split()
    with open("ir.mlir") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert (main if program == "loomc" else opt.main)(args) == 1
    message = capsys.readouterr().err
    assert "would overwrite an input" in message or "does not write .flow files" in message
    assert {name: Path(name).read_text() for name in FILES} == FILES


@pytest.mark.parametrize(
    ("source", "old", "expected"), [(0o600, 0o644, 0o600), (0o644, 0o600, 0o600), (0o640, 0o664, 0o640)]
)
def test_an_output_is_as_private_as_its_source_and_as_the_file_that_it_replaces(source, old, expected):
    def copy_archive(source, target):
        with octozip.open(source) as archive:
            archive.save(target)

    for step, names in [(octozip.zip_file, ("k.flow", "a")), (copy_archive, "ab"), (octozip.unzip_file, "bc")]:
        Path(names[1]).touch()
        os.chmod(names[0], source)
        os.chmod(names[1], old)
        step(*names)
        assert mode(names[1]) == expected
    assert Path("c").read_text() == FILES["k.flow"]


@pytest.mark.parametrize("durable", [False, True])
def test_the_draft_of_a_private_file_is_private(durable):
    os.chmod("k.flow", 0o600)
    with paths.replacing(Path("k.flow"), durable) as draft:
        assert mode(draft.fileno()) == 0o600


def test_another_group_than_the_sources_gets_no_access():
    status = list(os.stat("k.flow"))
    status[0], status[5] = 0o100640, status[5] + 1
    with paths.replacing(Path("copy"), source=os.stat_result(status)):
        pass
    assert mode("copy") == 0o600


def test_a_dash_is_the_standard_output_whatever_that_is(monkeypatch):
    packed = redirect(monkeypatch, "stdout")
    assert main(["zip", "k.flow", "-o", "-"]) == 0
    Path("a.octozip").write_bytes(packed.getvalue())
    unpacked = redirect(monkeypatch, "stdout")
    assert main(["unzip", "a.octozip", "-o", "-"]) == 0
    assert unpacked.getvalue().decode() == FILES["k.flow"]


def test_redirected_streams_are_utf8(monkeypatch):
    Path("p.flow").write_bytes('print("β" + read_line())\nλ()'.encode())
    redirect(monkeypatch, "stdin", "狐\n".encode("utf-8-sig"))
    output, errors = redirect(monkeypatch, "stdout"), redirect(monkeypatch, "stderr")
    assert main(["run", "p.flow"]) == 1
    sys.stderr.flush()
    assert output.getvalue().decode() == "β狐\n"
    assert "'λ'" in errors.getvalue().decode()


def test_ir_in_another_encoding_is_refused(monkeypatch, capsys):
    redirect(monkeypatch, "stdin", "\n// café\n".encode("cp1252"))
    assert opt.main([]) == 1
    assert capsys.readouterr().err.startswith("<stdin>:2:7: error: this is not UTF-8 text")
