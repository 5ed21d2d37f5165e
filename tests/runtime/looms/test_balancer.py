"""The balancer, on a clock that the tests set."""

import pytest

import loomc
from loomc.runtime import LoomError, Pool
from loomc.runtime.looms import balancer


class Load:
    """Runs frames, each of which takes as long as a function of its number of looms says."""

    def __init__(self, pool, monkeypatch, **options):
        self.now, self.balancer = 0, pool.balancer(pool.boot(globals_size=1), threshold=1, **options)
        monkeypatch.setattr(balancer, "perf_counter", lambda: self.now)

    def frames(self, count, seconds, items=range(64)):
        widths = []
        for _ in range(count):
            shares = []

            def finish(loom, share, shares=shares):
                self.now += seconds(len(shares)) / len(shares)

            self.balancer.run(items, lambda loom, share, shares=shares: shares.append(share), finish)
            assert [each for share in shares for each in share] == list(items)
            widths.append(len(shares))
        return widths


def test_a_spike_or_a_light_load_spawns_nothing(plain, monkeypatch):
    load = Load(plain, monkeypatch)
    for seconds in (0.9, 9, 0.9, 9, 0.9):
        assert load.frames(2, lambda looms, seconds=seconds: seconds / looms) == [1, 1]
    assert len(plain.looms) == 1


def test_a_split_is_kept_as_far_as_it_pays(reference, monkeypatch, no_grace):
    events = []
    with Pool(reference, on_event=lambda event, _: events.append(event)) as pool:
        load = Load(pool, monkeypatch)
        assert load.frames(9, lambda looms: 16 / min(looms, 4)) == [1, 1, 1, 2, 2, 1, 2, 1, 2]
        assert max(load.frames(14, lambda looms: 16 / min(looms, 4))) == 8 and load.balancer.width == 4
        assert events == ["open"] * 8
        assert load.frames(10, lambda looms: 4) == [4] * 10 and not events[8:]
        assert load.frames(1, lambda looms: 4) == [4] and events[8:] == ["park"] * 4
        # Only pressure closes a parked loom.
        assert len(pool.looms) == 8
        pool.max_looms = 4
        load.frames(11, lambda looms: 0, items=[])
        assert load.balancer.width == 1 and [each.parked for each in pool.looms] == [False, True, True, True]
        events.clear()
        load.frames(40, lambda looms: 16 / looms, items=range(2))
        assert (load.balancer.width, events) == (2, ["unpark"])
        load.balancer.close()
        assert len(pool.looms) == 1
        with pytest.raises(LoomError, match="closed"):
            load.frames(1, float)


def test_a_split_that_does_not_pay_is_undone_and_tried_ever_less(plain, monkeypatch):
    widths = Load(plain, monkeypatch).frames(200, lambda looms: 4 + 0.1 * looms)
    assert [at for at, each in enumerate(widths) if each > 1] == [3, 4, 37, 38, 103, 104]


def test_a_falling_load_does_not_pass_for_a_gain(plain, monkeypatch):
    load = Load(plain, monkeypatch)
    load.frames(3, lambda looms: 8)
    load.frames(10, lambda looms: 4)
    assert load.balancer.width == 1


def test_a_split_that_stops_paying_is_undone(plain, monkeypatch):
    load = Load(plain, monkeypatch, most=2)
    load.frames(20, lambda looms: 8 / looms)
    assert load.balancer.width == 2
    load.frames(40, lambda looms: 8)
    assert load.balancer.width == 1


def test_the_cap_holds_it_back(plain, monkeypatch):
    plain.max_looms = 1
    with pytest.warns(RuntimeWarning, match="only 1 of 2 looms"):
        assert Load(plain, monkeypatch).frames(9, lambda looms: 8 / looms) == [1] * 9


def test_results_do_not_depend_on_the_split(pair, step):
    def start(loom, share):
        used.add(loomc.device_of(loom))
        loom.globals[: len(share)] = share
        loom.dispatch(step, 3, 1, groups=1)

    def fail(loom, share):
        loom.dispatch(step, 0, 0, groups=1)
        raise KeyError

    with Pool(pair) as pool:
        used, spread = set(), pool.balancer(pool.boot(globals_size=7, precision="u32"), threshold=0)
        with pytest.raises(KeyError):
            spread.run([1], fail)
        for _ in range(6):
            parts = spread.run(range(7), start, lambda loom, share: loom.globals[: len(share)].numpy())
            assert [each for part in parts for each in part] == [3 * n + 1 for n in range(7)]
        assert used == set(pair)
