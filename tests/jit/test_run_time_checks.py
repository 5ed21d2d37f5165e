"""A check that fails in a kernel raises on the host: once, with its line, at the next wait."""

import inspect
import runpy
import subprocess
import sys
import threading

import numpy as np
import pytest

import loomc
from loomc import Array, f32, i32
from loomc.runtime import LoomError, Pool, Session, SessionError


@loomc.jit(workgroup=32)
def fetch(x: Array[f32], y: Array[f32], at: i32):
    y[0] = x[at]  # the line of fetch


@loomc.jit(workgroup=32)
def put(x: Array[f32], at: i32):
    x[at] = 1  # the line of put


def place(name):
    lines = inspect.getsourcelines(sys.modules[__name__])[0]
    number = next(number for number, line in enumerate(lines, 1) if line.endswith(f"# the line of {name}\n"))
    return rf"test_run_time_checks\.py:{number}: "


def test_the_error_names_the_line_the_array_and_the_kernel(device):
    y = np.zeros(1, np.float32)
    with pytest.raises(
        IndexError, match=place("fetch") + "the index of 'x' is out of range, in kernel 'fetch'"
    ) as seen:
        fetch(np.ones(4, np.float32), y, 4, threads=1, device=device)
    assert type(seen.value) is IndexError
    fetch(np.ones(4, np.float32), y, 3, threads=1, device=device)
    assert y[0] == 1


WAITS = {
    "numpy": lambda device, x: x.numpy(),
    "float": lambda device, x: float(x),
    "synchronize": lambda device, x: device.synchronize(),
    "time": lambda device, x: device.time(lambda: None),
    "launch": lambda device, x: put(np.zeros(1, np.float32), 0, threads=1, device=device),
    "pinned": lambda device, x: device.empty(1, on_host=True).numpy(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_each_wait_raises_the_first_failure_once(device, wait):
    x = device.zeros(1)
    for _ in range(2):
        # The second of these takes a shortcut.
        put(x, 0, threads=1)
        put(x, -2, threads=100)
        fetch(x, x, 5, threads=1)
        put(x, 0, threads=1)
        with pytest.raises(IndexError, match=place("put")):
            wait(device, x)
        wait(device, x)
    assert x.numpy().tolist() == [1]


def test_every_replay_of_a_graph_reports(device):
    @loomc.jit(workgroup=32)
    def scatter(x: Array[f32], at: Array[i32]):
        x[at[0]] += 1

    x, at = device.zeros(2), device.zeros(1, i32)
    graph = device.record(lambda: scatter(x, at, threads=1))
    for index in (2, -1, -3, 0):
        at.assign([index])
        graph.replay()
        if index in (2, -3):
            with pytest.raises(IndexError):
                device.synchronize()
    assert x.numpy().tolist() == [1, 1]


def test_a_launch_that_waits_keeps_its_failure_from_other_threads(native):
    stop, x = threading.Event(), np.zeros(1, np.float32)
    strays = []

    def wait_elsewhere():
        while not stop.is_set():
            try:
                native.synchronize()
            except IndexError as error:
                strays.append(error)

    other = threading.Thread(target=wait_elsewhere)
    other.start()
    try:
        for _ in range(20):
            with pytest.raises(IndexError):
                put(x, 1, threads=1, device=native)
    finally:
        stop.set()
        other.join()
    assert not strays


def test_a_failure_on_another_librarys_array_raises_at_a_later_launch_or_wait(cuda):
    x = pytest.importorskip("cupy").zeros(1, np.float32)
    for later in (cuda.synchronize, lambda: put(x, 0, threads=1)):
        with pytest.raises(IndexError, match=place("put")):
            put(x, 1, threads=1)
            x.get()
            later()
    cuda.synchronize()


@loomc.jit(workgroup=32)
def poke(globals: Array[f32], at: i32):
    globals[at] = 1  # the line of poke


def test_a_failure_on_a_loom_is_that_looms(device):
    with Pool(device) as pool:
        good, bad = pool.boot(globals_size=4), pool.boot(globals_size=4)
        good.dispatch(poke, -1, threads=1)
        bad.dispatch(poke, 4, threads=1)
        right, wrong = good.build(), bad.build()
        wrong.launch()
        right.run()
        with pytest.raises(IndexError, match=place("poke")):
            wrong.wait()
        assert good.globals.numpy().tolist() == [0, 0, 0, 1]

        wrong.launch()
        bad.close()
        with pytest.raises(IndexError):
            device.synchronize()


def test_a_failure_fails_its_stack_alone(device):
    with Pool(device) as pool:
        good, bad = pool.stack(), pool.stack()
        for each in (good, bad):
            each.boot(globals_size=4)
        good.main.dispatch(poke, 0, threads=1)
        bad.main.dispatch(poke, 9, threads=1)
        bad.submit()
        good.run()
        with pytest.raises(LoomError, match=place("poke")) as seen:
            bad.wait()
        assert type(seen.value.__cause__) is IndexError


@pytest.mark.parametrize("backend", ["vulkan", "reference"])
def test_a_session_survives_a_failure(vulkan, backend):
    with Session(backend) as session:
        session.load(put.compile())
        with pytest.raises(IndexError, match=place("put")) as seen:
            session.invoke("put", np.zeros(2, np.float32), 2, threads=1)
        assert isinstance(seen.value, SessionError) and (seen.value.category, seen.value.fatal) == ("kernel", False)
        assert session.invoke("put", np.zeros(2, np.float32), -1, threads=1)["x"].tolist() == [0, 1]


def test_a_trial_of_the_autotuner_raises(vulkan):
    @loomc.autotune(AT=[0, 7])
    @loomc.jit(workgroup=32, cache=False)
    def tuned(x: Array[f32], AT: loomc.Const):
        x[AT] = 1

    with pytest.raises(IndexError):
        tuned(vulkan.zeros(4), threads=1)


@loomc.jit(workgroup=32)
def search(x: Array[i32], y: Array[i32]):
    i = 0
    while x[i] != 5:
        i += 1
    y[0] = i


@loomc.jit(workgroup=32)
def step_by_zero(x: Array[i32], y: Array[i32]):
    i, step = 0, x[9]
    while i < 10:
        y[0] += x[0]
        i += step


@loomc.jit(workgroup=32)
def count_far(x: Array[i32], y: Array[i32]):
    for i in range(2**31 - 1 - len(x)):
        y[0] += x[i]


@loomc.jit(workgroup=32)
def search_together(x: Array[i32], y: Array[i32]):
    done = loomc.shared(i32, 1)
    i = 0
    while loomc.workgroup_uniform_load(done[0]) == 0:
        if loomc.local_index() == 3 and x[i] == 5:
            done[0] = 1
        i += 1
    y[0] = i


@loomc.jit(workgroup=32)
def search_in_subgroups(x: Array[i32], y: Array[i32]):
    i = loomc.local_index()
    while not loomc.subgroup_any(x[i] == 5):
        i += 32
    y[0] = 1


@pytest.mark.parametrize("kernel", [search, step_by_zero, count_far, search_together, search_in_subgroups], ids=repr)
def test_a_loop_ends_once_a_check_has_failed(device, kernel):
    with pytest.raises(IndexError, match="'x'"):
        kernel(np.ones(4, np.int32), np.zeros(1, np.int32), groups=1, device=device)


@pytest.mark.parametrize(("kernel", "expected"), [(search, 600), (search_together, 601)], ids=repr)
def test_such_a_loop_runs_on_while_none_has(device, kernel, expected):
    x, y = np.zeros(700, np.int32), np.zeros(1, np.int32)
    x[600] = 5
    kernel(x, y, groups=1, device=device)
    assert y[0] == expected


def test_unchecked_has_no_checks_but_still_counts_from_the_end(reference):
    @loomc.jit(unchecked=True)
    def bare(x: Array[f32], at: i32):
        x[at] = 1

    x = np.zeros(2, np.float32)
    bare(x, -1, threads=1, device=reference)
    assert x.tolist() == [0, 1]
    with pytest.warns(loomc.KernelWarning, match="out-of-bounds"):
        bare(x, 2, threads=1, device=reference)


def test_the_exported_binary_has_the_interface_of_its_source(vulkan, tmp_path):
    module = fetch.compile()
    (entry,) = module.reflection["entry_points"]
    assert [each["name"] for each in entry["bindings"]] == ["x", "y"] and "launch" not in entry
    assert entry["immediates"]["layout"]["size"] == 4
    (tmp_path / "fetch.spv").write_bytes(module.spirv)
    y = np.zeros(1, np.float32)
    loomc.load(tmp_path / "fetch.spv", unchanged=True)["fetch"](np.float32([1, 2, 3]), y, -1, groups=1, device=vulkan)
    assert y[0] == 3


SCRIPT = """import numpy as np
import loomc
{0}
def helper(x, at):
    return ({0}x[at])
{0}
@loomc.jit
def moved(x: loomc.Array[loomc.f32], a: int, b: int):
    x[a] = helper(x, b)
"""


def test_a_cached_build_reports_the_lines_of_today(vulkan, tmp_path, monkeypatch):
    for gap in (0, 3, 1):
        path = tmp_path / f"moved{gap % 3}.py"
        path.write_text(SCRIPT.format("\n" * gap))
        moved = runpy.run_path(str(path))["moved"]
        for a, b, line in ((5, 0, 9 + 3 * gap), (0, 5, 5 + 2 * gap)):
            with pytest.raises(IndexError, match=rf"{path.name}:{line}: "):
                moved(np.zeros(1, np.float32), a, b, threads=1, device=vulkan)
        monkeypatch.setattr("loomc.driver.job.Job.compiling", None)


def test_a_failure_that_nothing_waits_for_is_printed_at_exit(vulkan, tmp_path):
    (path := tmp_path / "unseen.py").write_text(SCRIPT.format("") + "moved(loomc.device().zeros(1), 1, 0, threads=1)\n")
    assert "IndexError: " in subprocess.run([sys.executable, path], capture_output=True, text=True).stderr
