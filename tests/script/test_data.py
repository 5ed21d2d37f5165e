"""Numbers keep their digits and text stays text, from a file to a program and back."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

DATES = [20240131, 20240130, -9007199254740993, 5]


@pytest.mark.parametrize(
    "read",
    [
        'tap("plain.csv")',
        'tap("a.csv", "n")',
        'gpu_load_csv("a.csv", 1)',
        'tap("a.npy")',
        'map_each(read_csv("a.csv"), fn(row) row.n end)',
        'json_parse(read_file("a.json"))',
    ],
)
def test_whole_numbers_keep_every_digit(run, read):
    Path("plain.csv").write_text("\n".join(map(str, DATES)))
    Path("a.csv").write_text("name,n\n" + "".join(f"x,{each}.0\n" for each in DATES))
    Path("a.json").write_text(json.dumps(DATES))
    np.save("a.npy", DATES)
    printed = run(f"""
        let x = {read}
        octozip_checkpoint("saved", [], x)
        print(x, octozip_resume("saved", []), json_stringify(x))
        emit(x, "b.npy")
        emit(x, "b.csv")
        write_csv("c.csv", x)
    """)
    assert printed == [f"{DATES} {DATES} {json.dumps(DATES).replace(' ', '')}"] and not run.warnings
    assert np.load("b.npy").tolist() == DATES
    assert Path("b.csv").read_text() == Path("c.csv").read_text() == Path("plain.csv").read_text() + "\n"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a + 2", 20240133),
        ("a - 20240000.0", 131),
        ("a % 100.0", 31),
        ("a % 100", 31),
        ("a / b", np.float32(1 / 3)),
        ("(b - a) / b", np.float32(2 / 3)),
        ("-a / abs(b)", np.float32(-1 / 3)),
        ("min(x) / max(x)", np.float32(1 / 3)),
        ("max([0.5, a])", 20240131),
        ("x |> sum", 80960524),
        ("mean([a, a + 2, a - 2])", int(np.mean([20240131, 20240133, 20240129]))),
        ("median([b, a, 1])", int(np.median([60720393, 20240131, 1]))),
        ("quantile([a, a + 8], 0.25)", int(np.quantile([20240131, 20240139], 0.25))),
        ("int(a) / 100", 202401),
        ("a == 20240132", 0),
        ("(x |> float |> scale(0.5))[0]", 10120066),
        ('type_of(a) == "float"', 1),
    ],
)
def test_they_compute_as_floats_with_all_their_digits(run, expression, expected):
    run(f'let x = json_parse("[20240131, 60720393]")\nlet a = x[0]\nlet b = x[1]\nlet found = {expression}')
    assert run.host.machine.get("found") == expected


@pytest.mark.parametrize(
    "use",
    [
        "let y = x |> subtract(20240000)",
        "gpu_add(x, 1)",
        "gpu_sort([0, 20240131])",
        "gpu_gather([1], [0, 20240131])",
        'gpu_save_binary([0, 20240131], "a")',
        "loom_write(loom_boot(1, 0, 2), 0, [0, 20240131])",
        "loom_set_heap(loom_boot(1, 0, 2), x)",
    ],
)
def test_f32_does_not_take_them_unasked(run, use):
    error = run.error(f'let x = json_parse("[0.5, 20240131]")\n{use}')
    assert "element 1 is 20240131, which f32 would round to 20240132" in error


def test_a_kernel_takes_them_as_integers(run):
    program = 'kernel fn k(mut x: [u32])\n x[0] += 2\nend\nlet x = json_parse("[20240131]")\nk(x)\nprint(x)'
    assert run(program) == ["[20240133]"]


def test_more_digits_than_64_bits_are_refused(run):
    Path("a.csv").write_text("1\n123456789012345678901234")
    assert "a.csv:2: 123456789012345678901234 has more digits than 64 bits" in run.error('tap("a.csv")')


def test_each_double_of_a_npy_file_is_read_as_in_csv(run):
    np.save("a.npy", [20240131, 0.1, 20240131.25, -(2.0**53) + 1, 1e20])
    Path("a.csv").write_text("20240131\n0.1\n20240131.25\n-9007199254740991\n1e20\n")
    run('let found = [tap("a.npy"), tap("a.csv")]')
    for each in run.host.machine.get("found"):
        assert list(each) == [20240131, float(np.float32(0.1)), 20240132, 1 - 2**53, float(np.float32(1e20))]


def test_large_floats_read_back(run):
    numbers = np.float32([123456792, -3e10, 7.1e16, 1e20, 3e38, 0.1])
    np.save("a.npy", numbers)
    run("""
        let x = tap("a.npy")
        emit(x, "a.csv")
        write_csv("b.csv", x)
        let found = [tap("a.csv"), tap("b.csv"), json_parse(json_stringify(x))]
    """)
    for each in run.host.machine.get("found"):
        assert list(each) == numbers.tolist()


def test_text_is_not_written_as_a_formula_and_reads_back(run):
    texts = ["=1+1", "+1", "-x", "-", "@a", "\t=1", " =1", "'=1", "''@", "-1+1", '=A("b",c)', "'quoted", "a=b", "-1.5"]
    rows = [{"=name": each, "-n": -1} for each in texts]
    Path("a.json").write_text(json.dumps(rows))
    run("""
        write_csv("a.csv", json_parse(read_file("a.json")))
        let rows = read_csv("a.csv")
        assert(tap("a.csv", "-n")[0] == -1)
    """)
    assert run.host.machine.get("rows") == rows
    with open("a.csv", newline="") as file:
        expected = [["'=name", "'-n"], *(["'" + each, "-1"] for each in texts[:-3])]
        assert list(csv.reader(file)) == expected + [[each, "-1"] for each in texts[-3:]]


@pytest.mark.parametrize("call", ["read_csv", "tap", "read_file", "read_lines", "load_data"])
def test_another_encoding_is_named(run, call):
    Path("a.csv").write_bytes("name\r\nZoë\r\n".encode("cp1252"))
    assert "a.csv:2:3: this is not UTF-8 text" in run.error(f'{call}("a.csv")')


@pytest.mark.parametrize(
    "write",
    [
        *(f"loom_{name}(vm, 1, x)" for name in ("write", "write_metrics", "write_control", "write_control_u32")),
        "loom_write(vm, 1, gpu_fill(1, 40))",
        "loom_write_register(vm, 0, 0, x)",
    ],
)
def test_a_write_that_does_not_fit_is_refused_whole(run, write):
    printed = run(f"""
        let vm = loom_boot(1, 2, 2)
        let x = array_new(40, 1)
        print(try({write}).error, loom_read(vm, 0, 2), loom_read(vm, 0, 0, 2))
    """)
    assert printed[0].startswith("cannot write 40 numbers where there is room for")
    assert printed[0].endswith("[0, 0] [0, 0]")


def test_a_binary_needs_all_its_push_constants(run):
    error = run.error("""
        let b = ir_block("entry")
        ir_store_output(b, ir_push_const(b, 1))
        ir_term_return(b)
        ir_emit_spirv("")
        loom_dispatch(loom_boot(1, 1, 1), ir_get_buf(), [1], 1)
    """)
    assert "takes 2 push constants, not 1" in error


def test_a_file_that_has_moved_is_not_looked_for(run):
    os.makedirs("stdlib/elsewhere")
    Path("stdlib/elsewhere/k.flow").write_text("fn twice: scale(2)")
    assert "cannot find the module 'k'" in run.error("use k")
    assert "cannot find the kernel old/k.flow" in run.error('gpu_run("old/k.flow", [1])')
