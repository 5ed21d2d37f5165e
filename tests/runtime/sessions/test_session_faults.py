"""Whatever goes wrong in a session, every future ends, nothing hangs and nothing leaks."""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import CancelledError, wait

import numpy as np
import pytest

from loomc.runtime import DeviceLost, OutOfMemory
from loomc.runtime.sessions import Session, SessionError, connection, dispatcher
from tests.runtime.devices.conftest import cache_folder, fresh  # noqa: F401
from tests.runtime.sessions.test_session_backends import (
    PATIENCE,
    Simulator,
    module,
    on_threads,
    refused,
    simulated,
    stall,
    submit,
    words,
)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith(("loomc-session", "loomc-vulkan")):
            thread.join(PATIENCE)
            assert not thread.is_alive()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(dispatcher, "GRACE_SECONDS", 0.01)


def outcomes(futures):
    assert not wait(futures, PATIENCE).not_done
    return [each.exception() for each in futures]


def assert_terminal(session):
    for attempt in (lambda: submit(session), lambda: session.load(module()), lambda: session.map(1), session.reset):
        with refused("session", "has failed, so open a new one") as caught:
            attempt()
        assert (caught.value.state, caught.value.fatal, session.state) == ("failed", True, "failed")


@pytest.mark.parametrize(
    ("fault", "category"),
    [
        (DeviceLost("gone"), "device"),
        (BrokenPipeError("gone"), "transport"),
        (ZeroDivisionError("gone"), "device"),
        (KeyboardInterrupt("gone"), "device"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_fatal_error_fails_every_future_until_a_new_session(fault, category):
    with simulated("host_memory") as (session, simulator):
        mapped = session.map(1)
        simulator.faults["run"] = fault
        futures = [stall(session, simulator), *(submit(session) for _ in range(20))]
        simulator.gate.set()
        first, *rest = outcomes(futures)
        assert (first.category, first.state, first.fatal, first.invocation) == (category, "failed", True, 0)
        assert first.__cause__ is fault
        assert [(each.category, each.fatal, each.invocation) for each in rest] == [
            ("session", True, n) for n in range(1, 21)
        ]
        assert_terminal(session)
        with refused("session", "has failed"):
            mapped[0]
        mapped.unmap()
        # It frees the backend without waiting to be closed.
        assert simulator.closed.wait(PATIENCE)
    assert simulator.calls[-2:] == ["run", "close"] and simulator.calls.count("close") == 1
    assert session.report().endswith("FAIL: 0 of 0 comparisons passed, 21 invocations failed")
    with simulated() as (session, _):
        assert submit(session).result()["y"] == 3


def test_a_loss_among_many_threads_leaves_none_waiting():
    def work(number):
        futures = []
        with refused("session", "has failed"):
            while True:
                futures.append(submit(session))
                if number == 0 and len(futures) == 20:
                    simulator.faults["run"] = DeviceLost("gone")
                if len(futures) % 5 == 0:
                    wait(futures[-1:], PATIENCE)
        return futures

    with simulated() as (session, simulator):
        errors = outcomes([future for futures in on_threads(4, work) for future in futures])
    assert errors.count(None) == len(simulator.launches)
    assert [each.category for each in errors if each].count("device") == 1


@pytest.mark.parametrize("fault", [OutOfMemory("full"), MemoryError("full")], ids=lambda value: type(value).__name__)
def test_exhausted_memory_fails_one_request(fault):
    with simulated("host_memory") as (session, simulator):
        simulator.faults["run"] = simulator.faults["map"] = fault
        first, second = outcomes([submit(session), submit(session)])
        assert (first.category, first.fatal, first.__cause__, second) == ("device", False, fault, None)
        with refused("device", "full"):
            session.map(1)
        assert (session.map(1)[0], session.state) == (0, "configured")


def test_a_timeout_fails_every_future_while_the_backend_is_still_stuck():
    with simulated() as (session, simulator):
        futures = [stall(session, simulator)]
        # The next invocation goes through the gate and closes it on itself.
        futures[0].add_done_callback(lambda _: simulator.gate.clear())
        session.timeout = 0.01
        futures += [submit(session) for _ in range(5)]
        simulator.gate.set()
        done, late, *rest = outcomes(futures)
        assert (done, late.category, late.fatal, late.invocation) == (None, "device", True, 1)
        assert isinstance(late.__cause__, TimeoutError) and {each.category for each in rest} == {"session"}
        assert_terminal(session)
        session.close()
        assert not simulator.closed.is_set()
    assert simulator.closed.wait(PATIENCE)
    assert "add: 1 done, 5 failed" in session.report()


def test_a_timeout_also_covers_connecting(monkeypatch):
    gate = threading.Event()
    connect = connection._open
    monkeypatch.setattr(connection, "_open", lambda name: gate.wait(PATIENCE) and connect(name))
    with refused("device", "did not answer in 0.01 s"):
        Session("sim", timeout=0.01)
    gate.set()


def test_a_timeout_also_covers_loading_and_closing():
    with simulated() as (session, simulator):
        simulator.gate.clear()
        session.timeout = 0.01
        with refused("device", "did not answer"):
            session.load(module())
    with simulated() as (session, simulator):
        simulator.gate.clear()
        session.timeout = 0.01
        session.close()
        assert (session.state, simulator.closed.is_set()) == ("failed", False)


def test_a_timeout_that_is_met_changes_nothing():
    with simulated(timeout=PATIENCE) as (session, _):
        assert outcomes([submit(session) for _ in range(20)]) == [None] * 20
    assert session.state == "closed"


def interrupt_when(ready):
    """Send Ctrl-C to the main thread once it has reached a wait."""

    def main():
        # A signal that comes just before a wait begins is noticed only with the next one.
        while not sent.wait(0.005):
            if ready():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def handle(*_):
        if not sent.is_set():
            sent.set()
            raise KeyboardInterrupt

    sent, sender = threading.Event(), threading.Thread(target=main, daemon=True)
    signal.signal(signal.SIGINT, handle)
    sender.start()
    return sender


@pytest.fixture
def ctrl_c():
    senders, handler = [], signal.getsignal(signal.SIGINT)
    yield lambda ready: senders.append(interrupt_when(ready))
    for each in senders:
        each.join(PATIENCE)
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_withdraws_a_blocking_invocation_and_the_session_goes_on(ctrl_c):
    with simulated() as (session, simulator):
        stall(session, simulator, 1)
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(lambda: session._dispatcher._schedule.arrivals)
            session.invoke("add", words(1), words(2), 2, groups=1)
        simulator.gate.set()
        submit(session, 3).result()
        assert simulator.scalars() == [1, 3]


def test_ctrl_c_in_a_with_block_fails_every_future(ctrl_c, impatient):
    with pytest.raises(KeyboardInterrupt), Session("sim") as session:
        simulator = Simulator.latest
        session.load(module())
        with session.map(1) as mapped:
            futures = [stall(session, simulator), *(submit(session) for _ in range(9))]
            ctrl_c(lambda: len(session._dispatcher._schedule.arrivals) > 9)
            mapped[0]
    assert {each.message for each in outcomes(futures)} == {"the session is closed"}
    simulator.gate.set()
    assert simulator.closed.wait(PATIENCE) and len(simulator.launches) == 1


def test_ctrl_c_while_mapping_leaves_nothing_mapped(ctrl_c):
    with simulated("host_memory") as (session, simulator):
        simulator.gate.clear()
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(lambda: "map" in simulator.calls)
            session.map(1)
        simulator.gate.set()
        session.reset()
        assert (simulator.calls[-4:], simulator.visible) == (["map", "flush", "unmap", "reset"], {})


def test_ctrl_c_while_closing_fails_every_future(ctrl_c, impatient):
    with simulated() as (session, simulator):
        futures = [stall(session, simulator), *(submit(session) for _ in range(9))]
        with pytest.raises(KeyboardInterrupt):
            ctrl_c(lambda: session.state == "closed")
            session.close()
        assert {each.message for each in outcomes(futures)} == {"the session is closed"}
    assert simulator.closed.wait(PATIENCE)


def test_ctrl_c_at_any_call_or_return_of_a_submission_loses_no_other_request():
    def strike(frame, event, argument):
        nonlocal countdown
        if event != "c_call" and frame.f_code.co_filename.endswith(("session.py", "dispatcher.py")):
            countdown -= 1
            if countdown < 0:
                raise KeyboardInterrupt

    with simulated() as (session, simulator):
        for steps in range(1000):
            countdown = steps
            try:
                sys.setprofile(strike)
                session.invoke("add", words(1), words(2), 0, groups=1)
                break
            except KeyboardInterrupt:
                assert submit(session, 1).result(PATIENCE)["y"] == 4
            finally:
                sys.setprofile(None)
        assert 20 < steps < 999 and simulator.scalars().count(1) == steps
        assert session.load(module()) == 2


def test_closing_finishes_what_was_submitted_and_refuses_more():
    with simulated() as (session, simulator):
        futures = [stall(session, simulator), *(submit(session) for _ in range(9))]
        simulator.gate.set()
        session.close()
        assert [each.result(0).id for each in futures] == list(range(10))
        with refused("session", "is closed") as caught:
            submit(session)
    assert (caught.value.state, caught.value.fatal, simulator.calls.count("close")) == ("closed", False, 1)


def test_a_cancelled_future_does_not_run_and_a_running_one_cannot_be_cancelled():
    with simulated() as (session, simulator):
        running, dropped, kept = stall(session, simulator, 1), submit(session, 2), submit(session, 3)
        assert (running.cancel(), dropped.cancel()) == (False, True)
        simulator.gate.set()
        kept.result()
        assert simulator.scalars() == [1, 3]
        with pytest.raises(CancelledError):
            dropped.result()


def test_a_callback_may_submit_close_or_fail_but_not_wait(caplog):
    seen = []
    with simulated() as (session, simulator):
        first, second, third = stall(session, simulator), submit(session), submit(session)
        first.add_done_callback(lambda _: sys.exit())
        second.add_done_callback(lambda _: session.invoke("add", words(1), words(2), 0, groups=1))
        third.add_done_callback(lambda _: (seen.append(submit(session, 5)), session.close()))
        simulator.gate.set()
        assert simulator.closed.wait(PATIENCE)
    assert seen[0].result(0)["y"] == 8
    assert "SystemExit" in caplog.text and "cannot wait for its own session" in caplog.text


def test_a_backend_that_fails_to_close_is_logged(caplog):
    with simulated() as (_, simulator):
        simulator.faults["close"] = OSError("stuck valve")
    assert "stuck valve" in caplog.text


def test_an_unreachable_session_finishes_its_work_and_frees_the_backend():
    session = Session("sim")
    simulator = Simulator.latest
    session.load(module())
    futures = [stall(session, simulator), submit(session)]
    del session
    simulator.gate.set()
    assert outcomes(futures) == [None, None] and simulator.closed.wait(PATIENCE)


def test_a_stale_or_foreign_array_is_an_error():
    with simulated("host_memory") as (session, _), simulated() as (other, _):
        stale, live = session.map(1, np.uint32), session.map(1, np.uint32)
        pending = session.invoke_async("add", stale, words(2), 0, groups=1)
        stale.unmap()
        stale.unmap()
        assert pending.result()["y"] == 2
        for use in (
            lambda: stale[0],
            lambda: stale.__setitem__(0, 1),
            lambda: session.invoke("add", stale, live, 0, groups=1),
        ):
            with refused("session", "no longer mapped"):
                use()
        with refused("session", "belongs to another session"):
            other.invoke("add", live, words(2), 0, groups=1)
    with refused("session", "is closed"):
        live[0]
    live.unmap()


def test_a_forked_child_gets_an_error_rather_than_a_hang(monkeypatch):
    with simulated() as (session, _), monkeypatch.context() as patch, refused("session", "does not survive fork"):
        patch.setattr(os, "getpid", lambda: 0)
        submit(session)


def test_an_error_crosses_to_another_process():
    with Session("sim") as session, refused("session", "no configuration") as caught:
        submit(session, id=3)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("fault", [OutOfMemory("injected"), DeviceLost("injected")], ids=lambda e: type(e).__name__)
def test_a_failure_on_vulkan_keeps_no_buffer_and_no_device(fresh, monkeypatch, fault):  # noqa: F811
    device, made = fresh(), []
    allocate = device._allocate

    def dispatch(*args):
        raise fault

    monkeypatch.setattr(connection, "open_device", lambda *_: device)
    monkeypatch.setattr(device, "_allocate", lambda n: (buffer := allocate(n), made.append(weakref.ref(buffer)))[0])
    with Session("vulkan") as session:
        session.load(module())
        mapped = session.map(1, np.uint32)
        with monkeypatch.context() as patch:
            patch.setattr(device, "_dispatch", dispatch)
            (error,) = outcomes([submit(session)])
        assert error.__cause__ is fault and [each() for each in made] == [None, None]
        if error.fatal:
            assert_terminal(session)
        else:
            with refused("device", "cannot map"):
                session.map(1 << 46)
            assert session.invoke("add", words(1), mapped, 2, groups=1)["y"][0] == 3
    # `fresh` then checks that the validation layer found nothing alive in it.
    session._dispatcher._worker.join(PATIENCE)
    assert device.closed
    with pytest.raises(SessionError):
        mapped[0]


def test_a_closed_session_leaves_its_device_to_the_collector(vulkan):
    with Session("vulkan") as session:
        session.load(module())
        result = session.invoke("add", words(1), session.map(1, np.uint32), 0, groups=1)
        device = weakref.ref(session._connection.backend._device)
    gc.collect()
    assert (device(), result.id) == (None, 0)


_SCRIPT = """
import atexit, json, sys
futures = []
atexit.register(lambda: print(sum(each.done() for each in futures), sorted(
    name for name in sys.modules if name.startswith(("loomc.jit", "loomc.driver", "loomc.dialects", "xdsl")))))
from loomc.runtime.sessions import Session
session = Session("vulkan")
session.load(bytes.fromhex(sys.argv[1]), json.loads(sys.argv[2]))
futures += [session.invoke_async("add", bytes(4), bytes(4), bytes(4), groups=1) for _ in range(200)]
raise KeyboardInterrupt
"""


def test_a_process_that_knows_no_compiler_ends_on_ctrl_c_with_every_future_settled(vulkan):
    command = [sys.executable, "-c", _SCRIPT, module().spirv.hex(), json.dumps(module().reflection)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (run.stdout, run.stderr.splitlines()[-1]) == ("200 []\n", "KeyboardInterrupt")
