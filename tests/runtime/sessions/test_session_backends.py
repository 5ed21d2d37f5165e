"""What a session asks of a backend, seen from a simulator. The other session tests use that simulator too."""

import logging
import struct
import threading
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import loomc
from loomc.runtime import Backend, DeviceError, Session, SessionError

#: Only a test that is about to fail waits this long.
PATIENCE = 120

SOURCE = """
kernel(8) fn add(x: [u32], mut y: [u32], n: u32)
  let i = global_id().x
  if i < len(y)
    y[i] = y[i] + x[i] + n
  end
end
"""


@cache
def module():
    return loomc.compile(SOURCE, lang="flow")


def words(*values):
    return np.array(values, np.uint32)


class Simulator(Backend, name="sim"):
    """Runs `add` in NumPy, notes every call, and fails or stalls when it is told to."""

    latest = None

    def __init__(self, connection):
        Simulator.latest = self
        self.connection, self.services = connection, frozenset(connection.split(","))
        self.calls, self.threads, self.launches, self.faults = [], set(), [], {}
        self.memory, self.visible, self.clock = [], {}, 1000
        self.entered, self.gate, self.closed = threading.Event(), threading.Event(), threading.Event()
        self.gate.set()
        self._enter("connect")

    def _enter(self, name):
        self.calls.append(name)
        self.threads.add(threading.current_thread())
        self.entered.set()
        assert self.gate.wait(PATIENCE)
        if name in self.faults:
            raise self.faults.pop(name)

    def configure(self, configuration):
        self._enter("configure")
        self.memory, self.reflection = [int(word) for word in configuration.words], configuration.reflection

    def read_back(self):
        return np.array(self.memory, np.uint32)

    def run(self, launch):
        self._enter("run")
        self.launches.append(launch)
        # Mapped memory is behind a cache: the kernel sees what was last flushed.
        x, y = (self.visible.get(id(each), each).view(np.uint32) for each in launch.buffers)
        y += x + struct.unpack("<I", launch.immediates)[0]
        launch.buffers[1][:] = y.view(np.uint8)
        self.clock += 100
        return (self.clock, self.clock + 7) if "timestamps" in self.services else None

    def map(self, nbytes):
        self._enter("map")
        memory = np.full(nbytes, 0xEE, np.uint8)
        self.visible[id(memory)] = memory.copy()
        return memory

    def flush(self, memory):
        self._enter("flush")
        self.visible[id(memory)][:] = memory

    def unmap(self, memory):
        self._enter("unmap")
        del self.visible[id(memory)]

    def reset(self):
        self._enter("reset")

    def close(self):
        try:
            self._enter("close")
        finally:
            self.closed.set()

    def scalars(self):
        """`n` of each launch, in the order in which they ran."""
        return [struct.unpack("<I", each.immediates)[0] for each in self.launches]


@contextmanager
def simulated(services="", **options):
    with Session(f"sim:{services}", **options) as session:
        simulator = Simulator.latest
        session.load(module())
        try:
            yield session, simulator
        finally:
            simulator.gate.set()


def submit(session, n=0, **options):
    return session.invoke_async("add", words(1), words(2), n, groups=1, **options)


def stall(session, simulator, n=0):
    """The future of an invocation that has reached the backend, and stays there until the gate opens."""
    simulator.gate.clear()
    simulator.entered.clear()
    future = submit(session, n)
    assert simulator.entered.wait(PATIENCE)
    return future


def on_threads(count, work):
    """Run `work(number)` on new threads at once, and give the results."""
    results, barrier = [None] * count, threading.Barrier(count)

    def main(number):
        barrier.wait(PATIENCE)
        results[number] = work(number)

    threads = [threading.Thread(target=main, args=(number,), daemon=True) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()
    return results


@contextmanager
def refused(category, text):
    with pytest.raises(SessionError, match=text) as caught:
        yield caught
    assert caught.value.category == category


def test_a_backend_is_found_by_name_and_gets_the_connection():
    with Session("sim:localhost:1234") as session:
        assert (Simulator.latest.connection, session.state, session.epoch) == ("localhost:1234", "ready", 0)
    assert (Simulator.latest.calls, session.state) == (["connect", "close"], "closed")


@pytest.mark.parametrize("name", ["nowhere", "", "vulkan:x", "reference:1"])
def test_an_unknown_backend_lists_the_known_ones(name):
    with refused("discovery", "choose from vulkan, cuda, wgpu, .*reference, .*sim") as caught:
        Session(name)
    assert (caught.value.backend, caught.value.state) == (name, "connecting")


@pytest.mark.parametrize("name", ["vulkan", "reference", "a:b", ""])
def test_a_backend_cannot_take_a_name_that_would_mislead(name):
    with pytest.raises(ValueError, match="cannot be named"):
        type("Impostor", (Simulator,), {}, name=name)


def test_a_refused_connection_is_a_transport_error():
    class Unplugged(Simulator, name="unplugged"):
        def __init__(self, connection):
            raise ConnectionRefusedError("nobody listens")

    with refused("transport", "nobody listens") as caught:
        Session("unplugged")
    assert caught.value.fatal


def test_required_services_are_checked_on_connecting():
    with Session("sim:mmio,timestamps", require=["mmio"]) as session:
        assert session.services == {"mmio", "timestamps"}
    with refused("discovery", "lacks the service host_memory"):
        Session("sim:mmio", require=["mmio", "host_memory"])
    assert Simulator.latest.closed.wait(PATIENCE)


@pytest.mark.parametrize("options", [{"seed": 1}, {"timeout": 0}, {"timeout": float("nan")}])
def test_senseless_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Session("sim", **options)


def test_a_device_in_place_of_a_name_is_refused(reference):
    with pytest.raises(TypeError, match="needs a name"):
        Session(reference)


def test_the_words_arrive_whole_and_in_order_with_their_reflection():
    with simulated() as (session, simulator):
        assert struct.pack(f"<{len(simulator.memory)}I", *simulator.memory) == module().spirv
        assert simulator.reflection == module().reflection
        assert (session.state, session.epoch) == ("configured", 1)


def test_a_configuration_that_is_too_large_is_not_written_and_the_epoch_goes_on():
    count = len(module().spirv) // 4
    with simulated() as (session, simulator):
        simulator.capacity = count - 1
        with refused("device", f"has {count} words, and the backend holds {count - 1}"):
            session.load(module())
        assert simulator.calls.count("configure") == 1
        assert submit(session).result().epoch == 1
        simulator.capacity = count
        assert session.load(module()) == 2


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (lambda held: held ^ np.uint32(1), "word 0 .* reads back as 0x7230202, not 0x7230203"),
        (lambda held: held[:3], "3 words"),
    ],
)
def test_a_wrong_read_back_opens_no_epoch(damage, text):
    with simulated() as (session, simulator):
        simulator.read_back = lambda: damage(Simulator.read_back(simulator))
        with refused("device", text):
            session.load(module())
        assert (session.state, session.epoch) == ("ready", 1)


def test_an_invocation_without_a_configuration_is_invalid():
    with Session("sim") as session, refused("session", "no configuration") as caught:
        submit(session, id=4)
    assert (caught.value.state, caught.value.epoch, caught.value.invocation) == ("ready", 0, 4)
    assert "run" not in Simulator.latest.calls


def test_each_load_opens_an_epoch_and_reset_ends_it():
    with simulated() as (session, simulator):
        first = submit(session)
        session.reset()
        assert (first.result(0).epoch, session.state, simulator.calls[-2:]) == (1, "ready", ["run", "reset"])
        with refused("session", "no configuration"):
            submit(session)
        assert [session.load(module()), session.load(module()), submit(session).result().epoch] == [2, 3, 3]


def test_loading_during_an_invocation_is_invalid():
    with simulated() as (session, simulator):
        running = stall(session, simulator)
        with refused("session", "while invocations are active"):
            session.load(module())
        simulator.gate.set()
        assert running.result().epoch == 1
        assert session.load(module()) == 2


def test_an_invocation_never_runs_in_a_later_epoch():
    with simulated() as (session, simulator):
        late = []
        # A load comes while the arguments are being checked, as one from another thread might.
        routine = session._connection.epoch.configuration.routines["add"]
        routine.pack = lambda scalars: late.append(session.load(module())) or bytes(4)
        with refused("session", "for epoch 1, which has ended"):
            submit(session)
        assert (late, simulator.launches) == ([2], [])


def test_an_invocation_that_waits_behind_a_reset_fails():
    with simulated() as (session, simulator):
        stall(session, simulator)
        resetting = threading.Thread(target=session.reset)
        resetting.start()
        while not session._dispatcher._schedule.arrivals:
            resetting.join(0.001)
        behind = submit(session)
        simulator.gate.set()
        resetting.join()
        with refused("session", "for epoch 1, which has ended"):
            behind.result()
        assert len(simulator.launches) == 1


def test_a_launch_carries_the_request_and_the_result_carries_the_cycles():
    with simulated("timestamps", perf=True) as (session, simulator):
        result = session.invoke("add", words(1, 2), words(10, 20), 100, threads=(17, 2), id=77, core=3)
        (launch,) = simulator.launches
    assert (launch.kernel, launch.entry, launch.groups, launch.core) == ("add", "add", (3, 2, 1), 3)
    assert (launch.written, launch.timed, launch.buffers[0].tobytes()) == ([False, True], True, words(1, 2).tobytes())
    assert (result.kernel, result.id, result.epoch, result.start, result.end) == ("add", 77, 1, 1100, 1107)
    assert list(result.outputs) == ["y"] and result["y"].tolist() == [111, 122]


def test_only_the_dispatcher_touches_the_backend():
    def work(number):
        with session.map(1, np.uint32) as y:
            y[0] = number
            session.invoke("add", words(1), y, 1, groups=1)
            return y[0]

    with simulated("host_memory") as (session, simulator):
        assert on_threads(8, work) == list(range(2, 10))
        session.reset()
    assert set(simulator.calls) == {"connect", "configure", "map", "flush", "run", "unmap", "reset", "close"}
    assert [each.name for each in simulator.threads] == ["loomc-session-dispatcher"]


def test_arguments_are_copied_on_submission():
    with simulated() as (session, simulator):
        stall(session, simulator)
        x, y = words(1), words(2)
        future = session.invoke_async("add", x, y, 0, groups=1)
        x[0] = y[0] = 50
        simulator.gate.set()
        assert (future.result()["y"][0], y[0]) == (3, 50)


def test_deterministic_mode_runs_and_completes_in_the_order_of_submission():
    with simulated() as (session, simulator):
        futures, completed = [stall(session, simulator)], []
        for first in range(1, 20, 5):
            futures += on_threads(1, lambda _, first=first: [submit(session, n) for n in range(first, first + 5)])[0]
        for future in futures:
            future.add_done_callback(lambda done: completed.append(done.result().id))
        simulator.gate.set()
    assert simulator.scalars() == completed == list(range(21))


def order_of_turns(seed):
    with simulated(deterministic=False, seed=seed) as (session, simulator):
        stall(session, simulator, 999)
        for first in range(0, 40, 10):
            on_threads(1, lambda _, first=first: [submit(session, n) for n in range(first, first + 10)])
        simulator.gate.set()
    return simulator.scalars()[1:]


def test_the_other_mode_reorders_between_threads_by_its_seed():
    order = order_of_turns(1)
    assert order == order_of_turns(1) != order_of_turns(2)
    assert order != sorted(order) == list(range(40))
    assert sorted(order, key=lambda n: n // 10) == list(range(40))


def test_the_other_mode_logs_its_policy_and_seed(caplog):
    with caplog.at_level(logging.INFO, "loomc.session"), Session("sim", deterministic=False, seed=5) as session:
        Session("sim", deterministic=False).close()
    chosen, drawn = caplog.messages
    assert chosen == session.report().splitlines()[0] == "session on sim: random turns between threads, seed 5"
    assert drawn.rpartition("seed ")[2].isdecimal()


def test_nothing_overtakes_an_invocation_that_uses_mapped_memory():
    with simulated(deterministic=False, seed=1) as (session, simulator):
        y = session.map(1, np.uint32)
        stall(session, simulator)
        for n in range(1, 12):
            on_threads(1, lambda _, n=n: session.invoke_async("add", words(0), y, n, groups=1))
        simulator.gate.set()
        assert (y[0], simulator.scalars()) == (66, list(range(12)))


@pytest.mark.parametrize("services", ["host_memory", ""])
def test_mapped_memory_is_flushed_or_else_copied(services):
    with simulated(services) as (session, simulator):
        with session.map(2, np.uint32) as x, session.map(2, np.uint32) as y:
            x[:] = 3, 4
            assert session.invoke("add", x, y, 10, groups=1)["y"] is y
            assert (y[:].tolist(), y.direct, len(simulator.visible)) == ([13, 14], bool(services), 2 * bool(services))
        assert not simulator.visible


def test_deterministic_mode_refuses_a_race_for_mapped_memory():
    def attempt(x, y):
        try:
            return session.invoke("add", x, y, 1, groups=1).epoch
        except SessionError as error:
            return error.message

    with simulated() as (session, _):
        shared = session.map(1, np.uint32)
        assert on_threads(3, lambda _: attempt(shared, words(0))) == [1, 1, 1]
        assert "serves one thread in each epoch" in attempt(words(0), shared)
        session.load(module())
        assert attempt(words(0), shared) == 2
        assert "serves one thread in each epoch" in on_threads(1, lambda _: attempt(shared, words(0)))[0]


def test_trace_and_perf_switch_on_and_off_between_invocations():
    with simulated("timestamps") as (session, simulator):
        stall(session, simulator)
        session.perf = True
        timed = [submit(session), submit(session)]
        session.perf = False
        untimed = submit(session)
        simulator.gate.set()
        assert (untimed.result().start, [each.result().start for each in timed]) == (None, [1200, 1300])
        session.load(module())
        session.perf = True
        submit(session)
    rows = [(each.epoch, each.kernel, each.invocations, each.device_ns) for each in session.timings()]
    assert rows == [(1, "add", 2, 14), (2, "add", 1, 7)]


def test_an_error_has_its_context_and_the_code_of_the_device():
    with simulated() as (session, simulator):
        simulator.faults["run"] = fault = DeviceError("parity")
        fault.code = 12
        error = submit(session, id=9).exception()
        assert str(error) == "device error: parity (backend sim:, state configured, epoch 1, invocation 9, code 12)"
        assert (error.category, error.state, error.epoch, error.invocation) == ("device", "configured", 1, 9)
        assert (error.backend, error.code, error.fatal, error.__cause__) == ("sim:", 12, False, fault)
        assert submit(session, 1).result()["y"] == 4
