"""The cuda device overlaps recordings on side streams, and still behaves as one queue."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.runtime import Pool

branches = pytest.importorskip("loomc.runtime.devices.cuda.branches")

#: y = y * a + x, where x is read before a wait and y after it, so that a missing dependency shows.
SOURCE = """
kernel(32) fn slowly(heap: [u32], mut globals: [u32], a: u32, rounds: u32)
  let i = local_index()
  let x = heap[i]
  let mut state = i
  for k in range(rounds)
    state = (state ^ state >> 7) * 1664525 | 1
  end
  globals[i] = globals[i] * a + select(x, 0, rounds != 0 && state % 2 == 0)
end
"""
#: About a quarter of a second.
LONG = 25_000_000


class Streams:
    """A model of the driver's streams, which knows for each the launches that its next one follows."""

    def __init__(self, monkeypatch):
        self.follows, self.levels, self.done, numbers = {0: set()}, {}, set(), count(1)

        def create(flags, level):
            self.follows[stream := next(numbers)], self.levels[stream] = set(), level
            return 0, stream

        driver = SimpleNamespace(cuStreamCreateWithPriority=create, cuStreamDestroy=None)
        driver.cuCtxGetStreamPriorityRange, driver.cuStreamQuery = lambda: (0, 0, -2), self.follows.get
        monkeypatch.setattr(branches, "cu", driver)
        monkeypatch.setattr(branches, "is_done", self.done.issuperset)
        self.branches = branches.Branches(0, lambda handle, _: handle, self.order)

    def order(self, first, then):
        self.follows[then] |= self.follows[first]

    def fork(self, name, used, written, priority=0):
        """Return the launches that it follows, and its stream's priority."""
        chosen = []
        self.branches.fork((frozenset(used), frozenset(written)), priority, chosen.append)
        earlier = self.follows[chosen[0]] - self.done
        self.follows[chosen[0]].add(name)
        return earlier, self.levels[chosen[0]]


def test_a_branch_follows_only_its_hazards(monkeypatch):
    streams = Streams(monkeypatch)
    assert streams.fork("a", "xh", "x", -3) == (set(), 0)
    assert streams.fork("b", "yh", "y", 1) == (set(), -1)
    assert streams.fork("c", "zh", "z", 9) == (set(), -2)
    assert streams.fork("d", "y", "", 1) == ({"b"}, -1)
    assert [streams.follows[each] for each in streams.branches.streams(1)] == [{"b", "d"}, {"c"}]
    streams.branches.join((frozenset("xh"), frozenset()))
    assert streams.follows[0] == {"a"}
    assert streams.fork("e", "h", "h") == (set("abcd"), 0)


@pytest.mark.parametrize("seed", range(4))
def test_every_hazard_is_ordered(monkeypatch, seed):
    monkeypatch.setattr(branches, "_MOST_STREAMS", 1 + seed)
    streams, rng, issued = Streams(monkeypatch), np.random.default_rng(seed), []
    for name in range(300):
        used, kind, priority = rng.permutation(24)[:3].tolist(), rng.random(), int(rng.integers(-1, 4))
        written = used[: rng.integers(3)]
        if kind < 0.1:
            streams.branches.join((frozenset(used), frozenset(written)) if kind < 0.08 else None)
            earlier = set(streams.follows[0])
            streams.follows[0].add(name)
        else:
            earlier = streams.fork(name, used, written, priority)[0]
        hazards = {at for at, (u, w, _) in enumerate(issued) if {*u} & {*written} or {*w} & {*used}}
        assert hazards <= earlier | streams.done
        issued.append((used, written, priority))
        fenced = streams.done.union(*(streams.follows[each] for each in (0, *streams.branches.streams(priority))))
        assert {at for at, each in enumerate(issued) if each[2] >= priority} <= fenced
        if kind > 0.8:
            streams.done |= streams.follows[rng.integers(len(streams.follows))]


@pytest.fixture(scope="module")
def slowly():
    return loomc.compile(SOURCE, lang="flow", specialize=False)["slowly"]


def staged(pool, kernel, rounds, priority=0):
    """A stack whose run adds 1 to its globals."""
    stack = pool.stack(priority=priority)
    stack.boot(globals_size=32, precision="u32").set_heap([1] * 32)
    stack.main.dispatch(kernel, 1, rounds, groups=1)
    return stack, stack.main.build()


@pytest.mark.parametrize("seed", range(3))
def test_slow_random_work_gives_the_serial_results(cuda, slowly, seed):
    rng, backend = np.random.default_rng(seed), cuda._backend
    expected = rng.integers(1 << 32, size=(16, 32), dtype=np.uint32)
    arrays = [cuda.array(each) for each in expected]
    # The last is another library's view of the first.
    arrays.append(
        loomc.DeviceArray._whole(cuda, backend.borrow(arrays[0]._buffer.address, 128, arrays[0], False), expected.dtype)
    )

    def launch():
        (x, y), a = rng.permutation(16)[:2], int(rng.integers(9))
        target = arrays[y or -rng.integers(2)]
        slowly(arrays[x], target, a, int(rng.choice([0, 50_000, 200_000])), groups=1)
        expected[y] = expected[y] * a + expected[x]

    for _ in range(150):
        (x, y), kind = rng.permutation(16)[:2], rng.random()
        if kind < 0.05:
            launch()
        elif kind < 0.15:
            arrays[y].put(arrays[x])
            expected[y] = expected[x]
        elif kind < 0.25:
            arrays[y].put(expected[x])
            expected[y] = expected[x]
        elif kind < 0.3 and y:
            # Its memory goes back to the pool, and is handed out again.
            arrays[y] = None
            arrays[y] = cuda.array(expected[y])
        else:
            lists = [[] for _ in range(rng.integers(1, 4))]
            for each in lists:
                backend.capture(launch, each)
            backend.replay_together(
                [backend.assemble(each, rng.random() < 0.5) for each in lists], int(rng.integers(3))
            )
    assert np.array_equal([each.numpy() for each in arrays[:16]], expected)


def test_an_urgent_stack_and_its_mail_pass_a_running_kernel(cuda, slowly):
    with Pool(cuda) as pool:
        (long, slow), (urgent, quick) = staged(pool, slowly, LONG), staged(pool, slowly, 0, priority=1)
        urgent.send_to(pool.mailbox(32, 2))
        urgent.run(quick)
        cuda.synchronize()
        long.submit(slow)
        assert not long.poll()
        urgent.main.globals[:] = 5
        urgent.run(quick)
        assert not long.poll()
        assert [each.main.globals.numpy()[0] for each in (long, urgent)] == [1, 6]


@pytest.mark.parametrize("side", [False, True])
def test_pytorch_follows_a_stack(cuda, slowly, side):
    torch = pytest.importorskip("torch", reason="torch is a large download")
    with Pool(cuda) as pool, torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        stack, each = staged(pool, slowly, LONG // 5)
        stack.main.set_heap(heap := cuda.zeros(32, "u4"))
        tensor = torch.from_dlpack(heap).view(torch.int32)
        torch.cuda._sleep(50_000_000)
        tensor += 3
        if side:
            loomc.from_dlpack(tensor)
        for _ in range(2):
            stack.submit(each)
            stack.poll()
        if side:
            torch.from_dlpack(heap)
        tensor += 100
        stack.wait()
        assert stack.main.globals.numpy()[0] == 6
