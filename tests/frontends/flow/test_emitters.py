"""Programs that run at compile time, and the kernels that they build."""

import textwrap

import numpy as np
import pytest

import loomc
from loomc.support import limits

X = np.arange(256, dtype=np.float32) % 11

DOUBLE = """
fn emit_double(path)
  ir_new()
  let b = ir_block("entry")
  ir_store_output(b, ir_fmul(b, ir_load_input(b), 2))
  ir_term_return(b)
  ir_emit_spirv(path)
end
"""


def flow(text, **options):
    return loomc.compile(textwrap.dedent(text), lang="flow", **options)


def emitted(device, graph, *scalars, opt=2):
    out = np.full(256, -1, np.float32)
    source = f'use ir\nir_new()\nlet a = ir_block("a")\nlet x = ir_load_input(a)\n{graph}\nir_emit_spirv("k.spv")'
    flow(source, opt=opt)["main"](X, out, *scalars, groups=1, device=device)
    return out


def printed(capsys, program):
    flow(textwrap.dedent(program) + DOUBLE)
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("opt", [0, 2])
def test_blocks_may_come_in_any_order(device, opt):
    graph = """
        let done = ir_block("done")
        let next = ir_block("next")
        let head = ir_block("head")
        ir_term_branch(a, head)
        let v = ir_phi(head, IR_TYPE_FLOAT)
        let w = ir_phi(head, 1.0)
        ir_phi_add(v, 1.0, a)
        ir_phi_add(w, 0.0, a)
        ir_term_cond_branch(head, ir_folt(head, v, x), next, done)
        ir_loop_merge(head, done, next)
        ir_phi_add(v, ir_fadd(next, v, v), next)
        ir_phi_add(w, v, next)
        ir_term_branch(next, head)
        ir_store_output(done, ir_fadd(done, v, w))
        ir_term_return(done)
    """
    power = 2 ** np.ceil(np.log2(np.maximum(X, 1)))
    assert emitted(device, graph, opt=opt).tolist() == (power + power // 2).tolist()


@pytest.mark.parametrize("separate", [False, True])
def test_a_loop_that_tests_at_its_end(device, separate):
    graph = f"""
        let head = ir_block("head")
        let tail = {'ir_block("tail")' if separate else "head"}
        let done = ir_block("done")
        ir_term_branch(a, head)
        ir_term_branch(head, tail)
        let v = ir_phi(head, IR_TYPE_FLOAT)
        let more = ir_fadd(head, v, 3)
        ir_phi_add(v, 0, a)
        ir_phi_add(v, more, tail)
        ir_loop_merge(head, done, tail)
        ir_term_cond_branch(tail, ir_folt(tail, more, x), head, done)
        ir_store_output(done, more)
        ir_term_return(done)
    """
    assert emitted(device, graph).tolist() == (3 * np.ceil(np.maximum(X, 1) / 3)).tolist()


@pytest.mark.parametrize("opt", [0, 2])
def test_break_continue_and_return_within_selections(device, opt):
    graph = """
        let blocks = map_each(range(8), fn(i) ir_block(str(i)) end)
        let head = blocks[0]
        let body = blocks[1]
        let skip = blocks[2]
        let work = blocks[3]
        let next = blocks[4]
        let done = blocks[5]
        let leave = blocks[6]
        let more = blocks[7]
        ir_term_branch(a, head)
        let i = ir_phi(head, IR_TYPE_UINT)
        let sum = ir_phi(head, IR_TYPE_UINT)
        ir_loop_merge(head, done, next)
        ir_term_cond_branch(head, ir_ugte(head, i, ir_ftou(head, x)), done, body)
        ir_selection_merge(body, work)
        ir_term_cond_branch(body, ir_uequ(body, i, 2), skip, work)
        ir_term_branch(skip, next)
        let grown = ir_iadd(work, sum, i)
        ir_selection_merge(work, more)
        ir_term_cond_branch(work, ir_foeq(work, x, 7), leave, more)
        ir_term_return(leave)
        ir_term_cond_branch(more, ir_ugte(more, grown, 25), done, next)
        let kept = ir_phi(next, IR_TYPE_UINT)
        ir_phi_add(kept, sum, skip)
        ir_phi_add(kept, grown, more)
        ir_phi_add(i, 0, a)
        ir_phi_add(i, ir_iadd(next, i, 1), next)
        ir_phi_add(sum, 0, a)
        ir_phi_add(sum, kept, next)
        ir_term_branch(next, head)
        let result = ir_phi(done, IR_TYPE_UINT)
        ir_phi_add(result, sum, head)
        ir_phi_add(result, 1000, more)
        ir_store_output(done, ir_utof(done, result))
        ir_term_return(done)
    """
    sums = [sum(set(range(int(x))) - {2}) for x in X]
    expected = [-1 if x == 7 else 1000 if total >= 25 else total for x, total in zip(X, sums, strict=True)]
    assert emitted(device, graph, opt=opt).tolist() == expected


def test_shared_memory_push_constants_and_u64(device):
    graph = """
        ir_shared_size = 256
        let lane = ir_load_local_id(a)
        ir_shared_store(a, lane, x)
        ir_barrier(a)
        let other = ir_u32_to_u64(a, ir_ftou(a, ir_shared_load(a, ir_isub(a, 255, lane))))
        let wide = ir_udiv64(a, ir_imul64(a, other, 0x500000000), 0x100000000)
        ir_store_output(a, ir_fadd(a, ir_utof(a, ir_u64_to_u32(a, wide)), ir_push_const(a, 1)))
    """
    assert emitted(device, graph, 9.0, 0.5).tolist() == (5 * X[::-1] + 0.5).tolist()


def test_the_first_input_is_read_before_any_store(device):
    module = flow(
        """
        ir_new("k", 1)
        let b = ir_block("entry")
        ir_buf_store_f(b, 0, ir_load_gid(b), 5)
        ir_store_output(b, ir_fsub(b, ir_load_input(b), ir_buf_load(b, 0, ir_load_gid(b))))
        ir_write_spv("k.spv")
        """
    )
    out = np.empty_like(X)
    module["k"](X.copy(), out, groups=1, device=device)
    assert out.tolist() == (X - 5).tolist()


def test_bindings_keep_their_numbers_and_may_be_seen_as_bits(device):
    module = flow(
        """
        ir_new()
        ir_input_count = 3.0
        let b = ir_block("entry")
        let i = ir_load_gid(b)
        let bits = ir_ior(b, ir_ishl(b, ir_iand(b, ir_buf_load_u(b, 1, i), 0xFF), 8), 1)
        ir_buf_atomic_iadd(b, 3, 0, ir_popcount(b, bits))
        ir_buf_store_f(b, 1, i, 1.5)
        ir_emit_spirv("k.spv")
        """
    )
    (entry,) = module.reflection["entry_points"]
    assert (entry["name"], [each["binding"] for each in entry["bindings"]]) == ("main", [1, 3])
    words, total = np.arange(256, dtype=np.uint32), np.zeros(1, np.uint32)
    module["k"](words, total, groups=1, device=device)
    assert total[0] == 256 * 4 + 256
    assert (words.view(np.float32) == 1.5).all()


def test_stores_past_the_end_are_dropped(vulkan):
    out = np.zeros(3, np.float32)
    flow(DOUBLE)["double"](X, out, groups=1, device=vulkan)
    assert out.tolist() == [0, 2, 4]


def test_further_parameters_come_from_defines(device):
    source = DOUBLE.replace("(path)\n  ir_new", "(path, factor)\n  ir_new").replace("), 2))", "), factor))")
    out = np.empty_like(X)
    flow(source, defines={"factor": 7})["main"](X, out, groups=1, device=device)
    assert out.tolist() == (7 * X).tolist()
    with pytest.raises(loomc.CompileError, match="-D factor=VALUE"):
        flow(source)


def test_several_kernels_are_named_by_their_files():
    source = DOUBLE + 'emit_double("x/one.spv")\nemit_double("two.spv")\nemit_double("two.spv")'
    assert list(flow(source)) == ["one", "two"]
    assert flow(source, entry="two").spirv == flow(DOUBLE).spirv
    with pytest.raises(loomc.CompileError, match="several kernels: one, two"):
        _ = flow(source).spirv


def test_get_buf_gives_the_last_kernel(capsys):
    (line,) = printed(capsys, 'emit_double("k.spv")\nprint(join(ir_get_buf(), " "))')
    assert bytes(map(int, line.split())) == flow(DOUBLE).spirv


def test_a_program_stops_where_it_would_launch_its_kernel():
    with pytest.warns(loomc.KernelWarning, match="'loom_boot' is not available at compile time, so the program stops"):
        assert list(flow(DOUBLE + 'emit_double("k.spv")\nloom_boot(1, 1, 1)')) == ["k"]


def test_it_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow(DOUBLE + 'emit_double("k.spv")')
    with pytest.raises(loomc.CompileError, match="'write_file' is not available at compile time"):
        flow('write_file("notes.txt", "x")\n' + DOUBLE)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("while 1\nend", "does this ever end"),
        ("let mut i = 16777216.0\nwhile i < 16777218.0\n i = i + 1.0\nend", "does this ever end"),
        ("fn f()\n return f()\nend\nlet r = try(f())", "nested more than 200 deep"),
        ('let mut s = "x"\nwhile 1\n s = s + s\nend', "does this ever end"),
        ("let mut a = [1]\nwhile 1\n extend(a, a)\nend", "does this ever end"),
        ("let a = array_new(1e12, 0)", "at most 16,777,216 elements"),
        ('let b = ir_block("b")\nwhile 1\n ir_load_gid(b)\nend', "does this ever end"),
        ('while 1\n emit_double("k.spv")\nend', "does this ever end"),
        ("let a = []\npush(a, a)\nprint(a)", "too large or too deep"),
    ],
)
def test_an_endless_program_is_stopped(program, message, monkeypatch):
    monkeypatch.setattr(limits, "FLOW_STEPS", 100_000)
    with pytest.raises(loomc.CompileError, match=rf"<flow>:\d+:\d+: error: .*{message}"):
        flow(program + DOUBLE)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("7 / 2", "3"),
        ("-7 / 2", "-3"),
        ("7 / 2.0", "3.5"),
        ("-7.5 % 2", "-1.5"),
        ("16777216.0 + 1.0", "16777216"),
        ("0.1 + 0.2", str(np.float32(0.1) + np.float32(0.2))),
        ("1.0 / 3.0", str(np.float32(1) / np.float32(3))),
        ("1e10", "10000000000"),
        ("1.0 / 0.0", "inf"),
        ("sqrt(-1.0)", "NaN"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ("1 | 6 ^ 3 & 5 << 1", str(1 | 6 ^ 3 & 5 << 1)),
        ("-1 >> 28", "15"),
        ("(2 > 1) + (2 < 1)", "1"),
        ("0 && nowhere()", "0"),
        ('if 1 > 2 then "a" else "b" + "c"', "bc"),
        ("[1, 2.5][1.9]", "2.5"),
        ('map_get(map(), "k")', "none"),
        ("float_byte(1.0, 3)", "63"),
        ('split("a,b", ",")', "[a, b]"),
        ("reduce(filter(range(6), fn(x) x % 2 end), 0, fn(a, b) a + b end)", "9"),
        ("try([1][5]).ok", "0"),
    ],
)
def test_expressions(capsys, expression, text):
    assert printed(capsys, f"print({expression})") == [text]


def test_statements_scopes_and_interpolation(capsys):
    program = r"""
        struct Point(x, y)
        let mut count = 0
        fn bump(array, by)
          count = count + by
          array[0] = count
          for i in range(0, 10, 3)
            if i == 3
              continue
            elif i > 6
              break
            end
            let last = i
          end
          return last
        end
        let a = [0]
        let p = Point(bump(a, 2), 1.0 / 3.0)
        print("{count} {a[0]} {p.x} {p.y:.2} {{x}} {len(a) + 1}\t{not code}")
        print("{count}" + "!")
    """
    assert printed(capsys, program) == ["2 2 6 0.33 {x} 2\t{not code}", "{count}!"]


def test_use_finds_modules_and_loads_each_once(tmp_path, capsys):
    files = {
        "stdlib/base.flow": 'print("base")\nlet mut loads = 0\nloads = loads + 1',
        "stdlib/tools/moved.flow": "use base\nlet MOVED = 100",
        "app/shared/above.flow": "let ABOVE = 10",
        "app/kernels/beside.flow": "use base\nuse main\n" + DOUBLE + 'emit_double("other.spv")',
        "app/kernels/main.flow": 'use beside\nuse "shared/above"\nuse "tools/moved.flow"\n'
        'use "../compiler/ir"\nprint("{loads + ABOVE + MOVED}")\nemit_double("mine.spv")',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(loomc.load(tmp_path / "app/kernels/main.flow")) == ["mine"]
    assert capsys.readouterr().err.split() == ["base", "111"]


@pytest.mark.parametrize("loaded", [0, 1])
def test_wgsl_warns_of_an_atomic_that_may_hand_on_a_store(loaded, recwarn):
    ir = loomc.IrBuilder("relay", input_count=3)
    block = ir.block("entry")
    ir.buf_store_u(block, 1, ir.load_gid(block), ir.buf_load_u(block, loaded, ir.buf_atomic_load(block, 2, 0)))
    ir.term_return(block)
    assert "atomicLoad" in ir.compile().wgsl
    assert ["atomics are relaxed" in str(each.message) for each in recwarn] == [True] * loaded
