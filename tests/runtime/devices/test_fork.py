"""A forked child gets an answer or an error, and leaves its parent's devices alone."""

import subprocess
import sys

import pytest

from tests.conftest import CUDA

SCRIPT = """
import contextlib, gc, os, signal, sys, threading
import numpy as np
import loomc
from loomc.jit.devices import _lock
from loomc.runtime import DeviceError, Pool, Session, SessionError

kind, source = sys.argv[1], "kernel(1) fn count(mut x: [u32], n: u32)\\n for k in range(n)\\n x[0] += 1\\n end\\n end"
module, device = loomc.compile(source, lang="flow"), loomc.device(kind)
x, busy = device.zeros(1, np.uint32), device.zeros(1, np.uint32)
for _ in range(2):
    module["count"](x, 2, groups=1)
graph, fence = device.record(lambda: module["count"](x, 1, groups=1)), device._backend.fence()
pool, session, stop = Pool(device, threads=1), Session(kind), threading.Event()
session.load(module)
loom, box, task = pool.boot(globals_size=1), pool.mailbox(1, 1), pool.submit(stop.wait, 30)

def work():
    while not stop.is_set():
        module["count"](busy, 100, groups=1)
        busy.numpy()
        with _lock:
            stop.wait(0.001)

(worker := threading.Thread(target=work, daemon=True)).start()
on_device = {
    "launch": lambda: module["count"](x, 1, groups=1), "read": x.numpy, "allocate": lambda: device.zeros(4),
    "wait": device.synchronize, "replay": graph.replay,
    "default": lambda: loomc.device(kind).zeros(1),
}
others = {
    "loom": lambda: pool.boot(), "mail": lambda: box.receive(loom.globals), "task": task.result,
    "submit": lambda: pool.submit(int),
    "session": lambda: session.invoke("count", np.zeros(1, np.uint32), 1, groups=1),
}
for _ in range(3):
    if not (child := os.fork()):
        signal.alarm(30)
        refused = []
        for name, use in (on_device | others).items():
            try:
                use()
            except (DeviceError, SessionError) as error:
                refused += [name] * ("fork" in str(error))
        assert refused == [*([] if kind == "reference" else on_device), *others], refused
        with contextlib.suppress(DeviceError):
            assert fence.wait()
        on_host = np.zeros(1, np.uint32)
        module["count"](on_host, 3, groups=1, device="reference")
        assert on_host[0] == 3
        for each in (session, pool, device._backend):
            each.close()
        del on_device, others, x, graph, fence
        gc.collect()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
stop.set()
worker.join()
graph.replay()
print(x.numpy()[0], task.result())
"""
LATE = """
import os, sys
import loomc
from loomc.runtime.devices import open_device

if not (child := os.fork()):
    print(loomc.device("vulkan").zeros(2).numpy().tolist())
    sys.exit()
os.waitpid(child, 0)
loomc.device("vulkan")
if not (child := os.fork()):
    try:
        open_device("vulkan")
    except loomc.runtime.DeviceError as error:
        print("'spawn'" in str(error))
    sys.exit()
os.waitpid(child, 0)
"""


def output_of(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("kind", ["vulkan", "wgpu", "reference", *CUDA])
def test_what_a_child_inherits(kind):
    assert output_of(SCRIPT, kind) == ["5 True"]


def test_a_child_opens_a_device_only_if_its_parent_has_not():
    assert output_of(LATE) == ["[0.0, 0.0]", "True"]
