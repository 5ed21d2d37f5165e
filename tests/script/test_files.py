"""Files, their permissions, and the command."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from loomc.cli.main import main
from loomc.frontends.flow import library
from loomc.frontends.flow.values import Fault
from loomc.script.handles import Handles
from loomc.support import limits
from tests.conftest import ROOT

EXAMPLES = ROOT / "examples"
ROWS = [{"name": "Zo\u00eb, B", "id": "007", "price": 1234.5}, {"name": "Al", "id": "12", "price": None}]


@pytest.fixture
def command(run, capsys):
    def call(program, *args):
        Path("p.flow").write_text(program)
        return main(["run", *args]), *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    "raw",
    [
        'name,id,price\n"Zo\u00eb, B",007,1234.5\nAl,12,\n'.encode(),
        '\ufeffname,id,price\r\n\r\n"Zo\u00eb, B",007,"1,234.50"\r\n,,\r\nAl,12,N/A'.encode(),
        "name;id;price\rZo\u00eb, B;007;1.234,5\rAl;12;\r".encode(),
        "name\tid\tprice\t\nZo\u00eb, B\t007\t1234,5\t\nAl\t12\t\t\n".encode("utf-16"),
        "sep=|\nname | id | price\nZo\u00eb, B | 007 | 1.2345E+03\nAl | 12 |\n".encode(),
        'Prices\n\nname,id,price\n"Zo\u00eb, B",007,1234.5\nAl,12,\n'.encode(),
    ],
)
def test_csv_as_it_is_saved(run, raw):
    Path("a.csv").write_bytes(raw)
    run('let rows = read_csv("a.csv")')
    assert run.host.machine.get("rows") == ROWS


@pytest.mark.parametrize(
    ("text", "column", "warning"),
    [
        ("1.5\n-2\n", "", ""),
        ("x\r\n1.5\r\n-2e0", "", ""),
        ("1.5,-2", "", ""),
        ("sep=;\n1,5\n-2", "", ""),
        ("# from a sensor\nx\n1.5\n-2", "", "seems to start at line 2"),
        ("1.5\n\n-2\n", "", "blank lines"),
        ("x\n\n1.5\n-2\n", "", "blank lines"),
        ("about 0.5\n1.5\n-2\n", "", "is taken for a header"),
        ("t,x\n0,1.5\n1,-2", ', "x"', ""),
        ("a,1.5\nTotal,-2", ", 1", "a.csv:2: this row looks like a total"),
        ("a,1.5\nb,-2\nTotal,-0.5", ", 1", "a.csv:3: this row looks like a total, and it is left out"),
        ("a;1,5\nb;-2", ", 1", ""),
    ],
)
def test_a_stream_takes_one_column(run, text, column, warning):
    Path("a.csv").write_bytes(text.encode())
    assert run(f'print(tap("a.csv"{column}))') == ["[1.5, -2]"]
    assert warning in run.warnings
    assert bool(warning) == bool(run.warnings)


@pytest.mark.parametrize(
    ("text", "call", "message"),
    [
        ("1,5\n2,5\n", "tap", "a.csv:1: there are 2 columns"),
        ("x\n1\noops\n", "tap", "a.csv:3: 'oops' is not a number"),
        ("x\nabout 2\n1\n3", "tap", "a.csv:2: 'about 2' is not a number"),
        ("#DIV/0!\n1\n3", "tap", "a.csv:1: '#DIV/0!' is not a number"),
        ("N/A\n1\n", "tap", "a.csv:1: 'N/A' is not a number"),
        ("$5\n1\n", "tap", "a.csv:1: '$5' is not a number"),
        ("1\n1e40\n", "tap", "a.csv:2: 1e40 is too large"),
        ("a,b\n1,2\n3\n4,5", "read_csv", "a.csv:3: this row has 1 cell, and line 1 has 2"),
        ("a,a\n1,2", "read_csv", "two columns are named 'a'"),
        ('a,b\n1,"2\n3,4', "read_csv", "a.csv:2: unexpected end of data"),
        ("a;b\n1.234;2", "read_csv", "a.csv:2: the mark in '1.234' may be for thousands or for decimals"),
        ("PK\3\4", "read_csv", "is a workbook"),
        ("123", "gpu_load_binary", "no whole number of f32s"),
    ],
)
def test_doubtful_data_is_refused_with_its_line(run, text, call, message):
    Path("a.csv").write_text(text)
    assert message in run.error(f'{call}("a.csv")')


def test_what_is_written_reads_back(run):
    data = np.random.default_rng(1).integers(0, 2**32, 500, np.uint32)
    data[0] = 0x7F800001
    data.tofile("bits.bin")
    assert run(r"""
        let bits = gpu_load_binary("bits.bin")
        emit(bits, "bits.csv")
        gpu_save_binary(map_each(bits, fn(x) x end), "copy.bin")
        let mut row = map()
        row["text"] = "a \"b\",\nc"
        row["n"] = 2.0
        write_csv("rows.csv", [row])
        save_data("row.od", row)
        write_bytes("log.txt", [97, 10])
        append_file("log.txt", "b")
        print(json_stringify(load_data("row.od")) == json_stringify(row), read_lines("log.txt"), file_size("log.txt"))
        delete_file("row.od")
        print(list_dir("."))
    """) == ["1 [a, b] 3", "[bits.bin, bits.csv, copy.bin, log.txt, rows.csv]"]
    assert Path("copy.bin").read_bytes() == data.tobytes()
    np.testing.assert_array_equal(np.loadtxt("bits.csv", np.float32), data.view(np.float32))
    with open("rows.csv", newline="") as file:
        assert list(csv.DictReader(file)) == [{"text": 'a "b",\nc', "n": "2"}]


def test_npy_files(run):
    np.save("a.npy", np.asfortranarray(np.arange(6).reshape(2, 3), ">f8"))
    assert run('print(tap("a.npy"), tap("a.npy", 2))') == ["[0, 1, 2, 3, 4, 5] [2, 5]"]
    Path("a.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    assert "cut short" in run.error('tap("a.npy")')
    raw = Path("a.npy").read_bytes()
    for old, new in ((b"(2, 3)", b"((2, 3"), (b"'descr'", b"1234567")):
        Path("a.npy").write_bytes(raw.replace(old, new))
        assert "not a .npy file of numbers" in run.error('tap("a.npy")')
    np.save("a.npy", np.array([{}]))
    assert "not a .npy file of numbers" in run.error('tap("a.npy")')


@pytest.mark.parametrize(
    "call", ['write_bytes("old", [1, 256])', 'emit([1, "x"], "old")', 'write_csv("old", [map(), 1])']
)
def test_a_failed_write_leaves_the_old_file(run, call):
    Path("old").write_text("kept")
    run.error(call)
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("old", "kept")]


@pytest.mark.parametrize(("call", "most"), [("read_file", limits.FLOW_VALUE_LENGTH), ("tap", limits.FLOW_FILE_BYTES)])
def test_a_file_past_the_limit_is_refused_unread(run, call, most):
    with open("big", "wb") as file:
        file.truncate(most + 1)
    assert f"at most {most:,} bytes" in run.error(f'{call}("big")')


@pytest.mark.parametrize(
    ("call", "flags", "allowed"),
    [
        ('read_file("in/a")', [], False),
        ('file_exists("in/a")', ["--allow-write"], False),
        ('read_file("in/a")', ["--allow-read"], True),
        ('read_file("in/a")', ["--allow-read=other", "--allow-read=in"], True),
        ('read_file("in/../inner")', ["--allow-read=in"], False),
        ('read_file("in/link")', ["--allow-read=in"], False),
        ('write_file("in/link", "")', ["--allow-write=in"], False),
        ('write_file("in/b", "")', ["--allow-read"], False),
        ('write_file("in/b", "")', ["--allow-write=in"], True),
        ('delete_file("back")', ["--allow-write=in"], False),
        ('ir_term_return(ir_block("b"))\nir_emit_spirv("k.spv")', [], False),
    ],
)
def test_permissions(command, call, flags, allowed):
    os.mkdir("in")
    for name in ("in/a", "inner"):
        Path(name).write_text("x")
    os.symlink("../inner", "in/link")
    os.symlink("in/a", "back")
    status, _, errors = command(call, *flags, "p.flow")
    assert (status, "needs --allow-" in errors) == ((0, False) if allowed else (1, True))
    assert Path("inner").read_text() == Path("back").read_text() == "x"


def test_arguments_defines_and_the_exit_status(command):
    program = "let N = 1\nprint(N, args(), argc())\nlet r = try(exit(3))\nprint(0)"
    assert command(program, "p.flow", "a", "-D", "N=5", "b", "--", "--allow-read") == (
        3,
        "5 [a, b, --allow-read] 3\n",
        "",
    )
    assert "no such constant" in command(program, "p.flow", "-D", "M=1")[2]


def test_ctrl_c_ends_a_program_quietly_without_the_work_that_it_has_queued(tmp_path, vulkan, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    (tmp_path / "p.flow").write_text(r"""
        kernel fn slow(mut a: [f32])
          for i in range(0, 60000)
            a[global_id().x] = sin(a[global_id().x] + 1)
          end
        end
        // A larger launch would be timed for the JIT, which waits for the queue.
        let a = gpu_fill(0, 768)
        for i in range(0, 1000)
          slow(a)
        end
        print_raw("started\n")
        while 1
          let r = try(sleep(1))
        end
    """)
    command = [sys.executable, "-m", "loomc", "run", tmp_path / "p.flow"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore) as process:
        assert process.stdout.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=20), process.returncode) == ((b"", b""), 130)


def test_a_handle_is_never_given_again():
    handles = Handles()
    first = handles.add([])
    handles.remove(first, list, "list")
    second = handles.add({})
    with pytest.raises(Fault, match="the handle 1 is stale"):
        handles.get(first, list, "list")
    with pytest.raises(Fault, match="2 is not the handle of a list"):
        handles.get(second, list, "list")


def test_the_example(command, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    status, output, _ = command("", str(EXAMPLES / "smoothing.flow"), "out.npy", "-D", "N=200", "--allow-write=out.npy")
    i = np.arange(200)
    smooth = np.sin(i * 0.02) + np.where(i % 2, 0.3, -0.3)
    for k in i[1:]:
        smooth[k] = 0.1 * smooth[k] + 0.9 * smooth[k - 1]
    assert (status, output.split()[0]) == (0, "200")
    np.testing.assert_allclose(np.load("out.npy"), (smooth - smooth.min()) / np.ptp(smooth), atol=1e-4)


@pytest.mark.parametrize("mode", ["a", "w"])
def test_the_standard_output_is_written_in_turn_even_if_it_is_a_file(run, monkeypatch, mode):
    Path("log").write_text("old\n")
    with open("log", mode) as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        os.symlink("log", "stdout")
        run('print("a")\nemit([1], "stdout")\nprint("b")\nappend_file("stdout", "c\\n")\nprint("d")')
    assert Path("log").read_text().split() == ["old"] * (mode == "a") + ["a", "1", "b", "c", "d"]


@pytest.mark.parametrize("threads", ["", "loom_threads(1)"])
def test_a_failed_write_is_an_error_even_if_it_is_not_awaited(run, threads):
    write = 'loom_async("write", "no/a", [1])'
    assert ":1: error: cannot write no/a" in run.error(f"{write}\nexit(0)" if not threads else f"{threads}\n{write}")
    assert run(f"{threads}\nprint(try(loom_await({write})).ok)") == ["0"]


def test_ctrl_c_does_not_wait_for_a_write_that_has_not_begun(run, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setitem(library.BUILTINS, "interrupt", interrupt)
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        run("""
            loom_threads(1)
            loom_async("mail_recv", loom_mailbox(1, 1), loom_boot(1, 0, 1), 0, 30000)
            loom_async("write", "a", [1])
            interrupt()
        """)
    assert time.monotonic() - began < 20
    assert not os.listdir()


def test_large_ints_are_emitted_exactly(run):
    run("""
        for name in ["a.csv", "a.npy"]
          emit([4000000001, -2.0], name)
          emit([16777217, 0.1], "mixed_" + name)
          emit([1, 2], "small_" + name)
        end
    """)
    assert Path("a.csv").read_text() == "4000000001\n-2\n"
    assert Path("mixed_a.csv").read_text() == "16777217\n0.1\n"
    assert np.load("a.npy").tolist() == [4000000001, -2]
    assert np.load("mixed_a.npy").tolist() == [16777217, float(np.float32(0.1))]
    assert np.load("small_a.npy").dtype == np.float32


@pytest.mark.parametrize("mark", [";", "|", "\t", "\r"])
def test_a_written_cell_is_not_taken_for_two(run, mark):
    cell = f"x{mark}y".encode("unicode_escape").decode()
    assert run(f'write_csv("a.csv", ["name", "{cell}", "{cell}"])\nprint(len(read_csv("a.csv")))') == ["2"]
    with open("a.csv", newline="") as file:
        assert list(csv.reader(file)) == [["name"], [f"x{mark}y"], [f"x{mark}y"]]


@pytest.mark.parametrize("writes", [False, True])
def test_every_builtin_for_files_needs_its_permission(command, writes):
    readers = """read_file read_lines read_bytes read_csv load_data list_dir file_exists file_size file_mtime is_file
        is_dir is_directory canonicalize_path tap gpu_load_csv gpu_load_binary octopress_load octopress_stream_open
        loom_async_read"""
    calls = [f'{name}("a")' for name in readers.split()] + ['tap("a.npy")', 'loom_async("read", "a")']
    if writes:
        calls = [f'{name}("a", [1])' for name in ("write_file", "write_bytes", "write_csv", "append_file")]
        calls += [f'{name}([1], "a")' for name in ("emit", "gpu_save_csv", "gpu_save_binary")]
        calls += ['save_data("a", map())', 'delete_file("a")', 'loom_async("write", "a", [1])']
        calls += ['octopress_save(octopress_encode([1], 0), "a")']
    Path("a").write_text("7")
    wanted, other = ("--allow-write", "--allow-read")[:: 1 if writes else -1]
    _, output, _ = command("\n".join(f"print(try({each}).error)" for each in calls), "p.flow", other)
    assert [line.split()[-1] for line in output.splitlines()] == [wanted] * len(calls)
    assert Path("a").read_text() == "7"
