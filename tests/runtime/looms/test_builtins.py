"""The `loom_*` and `vm_*` builtins of `loomc run`."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.cli.main import main
from loomc.script import looms
from loomc.script.context import Host
from tests.conftest import ROOT
from tests.runtime.looms.conftest import flow_runner


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    return flow_runner(capsys)


def test_buffers_programs_and_copies(run):
    out, err = run("""
let a = vm_boot(2.0, 2.0, 4.0)
let b = loom_boot(1, 0, 3)
loom_write(a, 1.0, [1.0, 2.0, 3.0])
vm_write_register(a, 1.0, 3.0, [7.0, 8.0])
vm_write_metrics(a, 8.0, [5.0])
let mut scalars = [2.0, 1.0]
loom_dispatch(a, step, scalars, 1.0)
scalars[0] = 10.0
vm_dispatch_indirect(a, step, scalars, 4.0)
let program = loom_build(a)
? vm_execute(program)
vm_write_control_u32(a, 4.0, [1.0, 1.0, 1.0])
loom_launch(program)
? [loom_wait(program, 60000), loom_poll(program)]
loom_copy(a, 2.0, b, 1.0, 2.0)
? vm_read_globals(a, 0.0, 4.0)
? loom_read(b, 0, 3)
? loom_read(a, 1, 3, 3)
? [vm_poll_status(a, 0), vm_poll_status(a, 1)]
loom_pace(a, 250)
loom_set_heap(a, [1, 2, 3])
? [map_get(loom_status(a), "dispatches"), map_get(loom_status(a), "pace"), map_get(loom_vm_info(a), "heap_size")]
""")
    assert out == ["1", "[1, 1]", "[31, 71, 111, 151]", "[0, 111, 151]", "[7, 8, 0]", "[0, 5]", "[4, 250, 3]"]
    assert not err


def test_a_binary_gets_f32_push_constants_and_bits_survive(run, vulkan, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    source = "kernel(1) fn f(registers: [u32], b: [u32], mut c: [u32], n: f32)\n c[0] = u32(n)\n c[1] = 0x7F800001\nend"
    Path("f.spv").write_bytes(loomc.compile(source, lang="flow").spirv)
    out, _ = run("""
let vm = loom_boot(1.0, 1.0, 4.0)
loom_dispatch(vm, "f.spv", [5.0], 1.0)
loom_run(loom_build(vm))
loom_write(vm, 2.0, loom_read(vm, 0.0, 2.0))
let back = loom_read(vm, 2.0, 2.0)
? [float_to_bits(back[0]), float_to_bits(back[1]) == 0x7F800001]
""")
    assert out == ["[5, 1]"]


def test_the_pool(run):
    out, err = run("""
loom_max_vms(2)
let a = loom_boot(1, 1, 100)
let b = loom_auto_spawn(1, 10)
? [loom_boot(1, 1, 1), loom_vm_count(), loom_vram_used()]
loom_auto_release(a)
? [loom_pool_size(), loom_vm_count()]
? [loom_auto_spawn(1, 1, 50) > b, loom_pool_size(), try(loom_unpark(a)).ok]
loom_shutdown_all()
loom_vram_budget(200)
? [loom_vram_used(), loom_auto_spawn(1, 1, 50), loom_pool_warm(5, 1, 0, 1), map_get(loom_pool_info(), "parked")]
let first = loom_auto_scale(2, 1, 0, 1)
? [len(first), loom_auto_scale(2, 1, 0, 1)[0] == first[0], len(loom_auto_scale(2, 1, 0, 1))]
""")
    assert out == [f"[-1, 2, {4 * (2 * 48 + 110)}]", "[1, 2]", "[1, 0, 0]", "[0, -1, 2, 2]", "[1, 1, 2]"]
    assert "warning: cannot boot another loom" in err and "over a budget of 200" in err


def test_mail_needs_no_threads_and_never_blocks_unasked(run):
    out, _ = run("""
let box = loom_mailbox(2, 1, 1)
let a = loom_boot(1, 0, 4, "f16")
let b = loom_boot(1, 0, 4, "int8")
loom_write(a, 0, [1.5, -2.0, 300.0, 4.0])
? [loom_mailbox(0, 4), loom_mail_recv(box, b, 0), loom_mail_recv(box, b, 0, 1), loom_mail_send(box, a, 0, 3)]
? [loom_mail_send(box, a, 0, 2), loom_mail_try_send(box, a, 0, 2), loom_mail_send(box, a, 0, 2, 1)]
? [loom_mail_poll(box), loom_mail_depth(box), loom_mail_try_recv(box, b, 1), loom_mail_seq(box)]
? loom_read(b, 1, 1)
? loom_await(loom_async("mail_send", loom_mailbox(8), a, 0, 4))
""")
    assert out == ["[-1, 0, 0, -1]", "[1, 0, 0]", "[1, 1, 1, 1]", "[2, -2, 127, 4]", "1"]


def test_stacks(run):
    out, err = run("""
let mut options = map()
map_set(options, "budget", 200)
let outer = loom_stack_new(options)
let a = loom_stack_new(outer)
let b = loom_stack_new()
let first = loom_stack_boot(a, 1, 0, 2)
let second = loom_stack_boot(b, 1, 0, 2)
let joined = loom_mailbox(1, 4)
loom_stack_chain(a, b)
loom_stack_sync(a, b, joined)
loom_stack_dispatch(a, step, [0, 3], 1)
loom_stack_dispatch(b, step, [2, 1], 1)
? [loom_stack_run(b), loom_stack_run(outer), loom_stack_wait(b), loom_stack_poll(b), loom_mail_depth(joined)]
let saved = loom_stack_checkpoint(b)
loom_write(second, 0, [0, 0])
loom_stack_restore(b, saved)
? loom_read(second, 0, 2)
? [loom_stack_vram(outer), loom_stack_vm_count(outer), loom_stack_boot(a, 1, 0, 99), try(loom_stack_chain(b, a)).ok]
loom_stack_dispatch(a, step, [0, 3], 1)
loom_park(first)
? [loom_stack_run(outer), loom_stack_poll(outer)]
? loom_stack_error(outer)
loom_stack_shutdown(outer)
? [loom_vm_count(), try(loom_stack_poll(a)).ok]
""")
    assert out[:4] == ["[0, 1, 1, 1, 2]", "[7, 7]", "[72, 1, -1, 0]", "[-1, -1]"]
    assert out[4:] == ["the loom is parked: unpark it first", "[1, 0]"]
    assert "a stack within the stack has failed" in err


def test_a_narrow_loom_picks_its_kernel(run):
    out, _ = run("""
let vm = loom_boot(1, 0, 1, "int8")
loom_write(vm, 0, [1, -2, 3, 100])
loom_dispatch(vm, step, [2, 1], 1)
loom_run(loom_build(vm))
? loom_read(vm, 0, 1)
""")
    assert out == ["[3, -3, 7, 127]"]


def test_tasks(run):
    Path("in.bin").write_bytes(bytes([0, 200, 7]))
    out, _ = run(
        """
let vm = loom_boot(1, 0, 2)
? [loom_threads(1), loom_cpu_count()]
let box = loom_mailbox(1, 1)
let received = loom_async("mail_recv", box, vm, 1, 60000)
let missing = loom_async_read("missing.bin")
let tasks = [received, loom_async("read", "in.bin"), loom_async("compile", step)]
? loom_async_poll(received)
loom_mail_send(box, vm, 0, 1)
? try(loom_await(missing)).error
? loom_await_all(tasks)
loom_async("write", "out.bin", [1, 2])
""",
        "--allow-read",
        "--allow-write",
    )
    cores = len(os.sched_getaffinity(0))
    assert out == [f"[1, {cores}]", "0", "cannot read missing.bin: No such file or directory", "[1, [0, 200, 7], 1]"]
    assert Path("out.bin").read_bytes() == bytes([1, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loom_shutdown(vm) + loom_read(vm, 0, 1)", "stale"),
        ("loom_shutdown(vm) + loom_run(program)", "the loom is closed"),
        ("loom_free(program) + loom_poll(program)", "stale"),
        ("loom_run(vm)", "not the handle of a program"),
        ("loom_poll(program)", "has not been launched"),
        ("loom_write(vm, -1, [1, 2])", "offset -1 is not in a buffer of 4"),
        ("loom_read(vm, 3, 2)", "2 words at offset 3 do not fit in a buffer of 4"),
        ("loom_write(vm, -1, [1])", "offset -1"),
        ("loom_read(vm, 1, 0, 1)", "no register 0 of instance 1"),
        ("loom_boot(0, 1, 1)", "instances must be at least 1"),
        ('loom_boot(1, 1, 1, "f8")', "the precision must be one of"),
        ("loom_boot(1, 1)", "loom_boot "),
        ("loom_dispatch(vm, step, [1, 2], -1)", "groups must be one to three counts that are not negative"),
        ("loom_dispatch(vm, step, [1], 1)", "takes 2 scalars"),
        ('loom_copy(vm, 0, loom_boot(1, 0, 1, "f16"), 0, 1)', "cannot copy f32 to f16"),
        ("loom_vram_budget(1)", "over a budget"),
        ("loom_stack_new(loom_stack_new(loom_stack_new(loom_stack_new(loom_stack_new()))))", "at most 4 deep"),
        ('loom_async("sleep")', "no task 'sleep'"),
        ('loom_async("read")', "missing a required argument"),
        ('loom_async_read("p.flow")', "needs --allow-read"),
    ],
)
def test_errors_are_located(run, text, message):
    _, err = run(f"let vm = loom_boot(1, 1, 4)\nlet program = loom_build(vm)\nlet x = {text}\n", status=1)
    assert re.match(rf"p\.flow:3:\d+: error: .*{re.escape(message)}", err), err


def test_the_sieve(native, monkeypatch, capsys):
    monkeypatch.setenv("LOOMC_DEVICE", "vulkan")
    # It is a prime, and past the first segments and the square of the first large prime.
    limit = 1_000_003
    is_prime = np.arange(limit) > 1
    for n in range(2, 1001):
        is_prime[n * n :: n] = False
    assert main(["run", str(ROOT / "examples" / "sieve.flow"), "-D", f"LIMIT={limit}"]) == 0
    assert capsys.readouterr().out.startswith(f"{is_prime.sum()} primes below {limit}")


def test_every_builtin_is_documented():
    page = (ROOT / "docs" / "reference" / "run-looms.md").read_text()
    names = {name for name in looms.builtins(Host(*[None] * 6)) if not name.startswith("vm_")}
    assert {name for name in names if not re.search(rf"\b{name.partition('_')[2]}\b", page)} == set()
