"""SU(3) physics on a device, against NumPy and against what the theory demands."""

import gc
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Queue
from threading import Barrier, local
from types import SimpleNamespace

import numpy as np
import pytest

import loomc
from loomc.lib import lattice
from loomc.lib.lattice import _halos
from loomc.lib.lattice._domain import Domain
from loomc.runtime import LoomError, OutOfMemory
from tests.conftest import ROOT, run_mpi
from tests.lib import lattice_oracle as oracle

DIMS, BETA = (4, 3, 2, 5), 5.7
LINKS = oracle.random_links(DIMS, np.random.default_rng(1))
MOMENTA = oracle.random_momenta((120, 4), np.random.default_rng(2))
TABLE = oracle.table_of(oracle.coordinates_of(DIMS))
SHUFFLE = np.random.default_rng(3).permutation(120)


@pytest.fixture
def plain(native):
    """Without the validation layer, which is slow on long kernels and on thousands of launches."""
    return loomc.device(native.kind)


def close(found, expected, within=1e-13):
    np.testing.assert_allclose(found, expected, rtol=0, atol=within)


def measured(device, order=slice(None), **where):
    """The plaquette, the force and a trajectory's delta H."""
    links, where = LINKS[order], where | {"device": device}
    delta_h = lattice.integrate(links, MOMENTA[order], BETA, steps=3, length=0.3, **where)[2]
    return lattice.plaquette(links, **where), lattice.force(links, BETA, **where), delta_h


def test_plaquette_and_force_match_numpy(device):
    close(lattice.plaquette(LINKS, neighbors=TABLE, device=device), oracle.plaquette(LINKS, DIMS), 1e-15)
    close(lattice.force(LINKS, BETA, neighbors=TABLE, device=device), oracle.force(LINKS, BETA, DIMS))


@pytest.mark.parametrize("dims", [(1, 1, 1, 1), (2, 1, 3, 2)])
def test_extents_of_one_and_two(native, dims):
    links, table = oracle.random_links(dims, np.random.default_rng(7)), oracle.table_of(oracle.coordinates_of(dims))
    for domains in (1, dims):
        field = lattice.GaugeField(np.asfortranarray(links), neighbors=table, domains=domains, device=native)
        close(field.plaquette(), oracle.plaquette(links, dims))
        close(field.force(BETA), oracle.force(links, BETA, dims))


def test_three_axes_and_fused_arithmetic(reference):
    links = oracle.random_links((2, 3, 4), np.random.default_rng(4))
    table = oracle.table_of(oracle.coordinates_of((2, 3, 4))).reshape(24, 6)
    field = lattice.GaugeField("cold", neighbors=table, precision="f64-fused", device=reference)
    field.assign(links)
    close(field.plaquette(), oracle.plaquette(links, (2, 3, 4)))
    close(field.force(9), oracle.force(links, 9, (2, 3, 4)))


@pytest.mark.parametrize("ordering", ["lexicographic", "even-odd:tzyx"])
def test_both_modes_give_the_same_bits(native, ordering):
    points = oracle.coordinates_of(DIMS, ordering)
    order = np.ravel_multi_index(points.T, DIMS)
    inline = measured(native, order, dims=DIMS, ordering=ordering)
    np.testing.assert_equal(inline, measured(native, order, neighbors=oracle.table_of(points)))
    close(inline[0], oracle.plaquette(LINKS, DIMS))


@pytest.mark.parametrize(
    "where",
    [
        {"neighbors": oracle.table_of(oracle.coordinates_of(DIMS)[SHUFFLE])},
        {"neighbors": oracle.table_of(oracle.coordinates_of(DIMS)[SHUFFLE]), "domains": 2},
        {"dims": DIMS, "ordering": SHUFFLE},
        {"dims": DIMS, "ordering": SHUFFLE, "domains": 4},
        {"dims": DIMS, "ordering": SHUFFLE, "domains": (1, 3, 2, 2)},
    ],
    ids=["table", "table on 2 looms", "ordering", "4 looms", "12 looms"],
)
def test_random_orderings_and_domains_agree(native, where):
    (plaquette, force, delta_h), found = measured(native, dims=DIMS), measured(native, SHUFFLE, **where)
    np.testing.assert_array_equal(found[1], force[SHUFFLE])
    close(found[0], plaquette, 1e-15)
    close(found[2], delta_h, 1e-11)


def test_domains_on_two_devices(native, reference):
    close(lattice.force(LINKS, BETA, DIMS, device=[native, reference]), oracle.force(LINKS, BETA, DIMS))


class Rank:
    """A thread in the place of a CUDA-aware MPI's process. It logs the kind of memory that each message is in."""

    def __init__(self, rank, barrier, shared, mail):
        self.rank, self._barrier, self._shared, self._mail, self.log = rank, barrier, shared, mail, []
        self.Dup, self.Free, self.Get_rank, self.Get_size = lambda: self, lambda: None, lambda: rank, lambda: 2

    def allgather(self, value):
        self._shared[self.rank] = value
        self._barrier.wait()
        found = list(self._shared)
        self._barrier.wait()
        return found

    def Bcast(self, rows, root):
        rows[:] = self.allgather(rows.copy())[root]

    def Isend(self, memory, rank):
        self.log.append("host" if isinstance(memory, np.ndarray) else "device")
        self._mail[rank].put(memory)
        return SimpleNamespace(Wait=self._barrier.wait)

    def Irecv(self, memory, rank):
        def wait():
            sent = self._mail[self.rank].get(timeout=60)
            if isinstance(memory, np.ndarray):
                memory[:] = sent
            else:
                from cuda.bindings import driver

                target, source = (each.__cuda_array_interface__ for each in (memory, sent))
                assert not driver.cuMemcpy(target["data"][0], source["data"][0], 4 * target["shape"][0])[0]
                assert not driver.cuStreamSynchronize(0)[0]

        return SimpleNamespace(Wait=wait)


def test_halos_travel_between_the_interior_and_the_faces(native, monkeypatch):
    dims, shared, dispatch = (9, 3, 2, 4), (Barrier(2, timeout=60), [None] * 2, [Queue(), Queue()]), Domain.dispatch
    links, ranks, mine = (
        oracle.random_links(dims, np.random.default_rng(8)),
        [Rank(at, *shared) for at in (0, 1)],
        local(),
    )

    def logged(domain, name, count=None, **scalars):
        mine.log.append((name, scalars.get("first"), count))
        return dispatch(domain, name, count, **scalars)

    def work(rank):
        mine.log = rank.log
        with lattice.GaugeField("cold", dims, device=native, domains=(2, 1, 1, 1), comm=rank) as field:
            field.force(BETA)
            rank.log.clear()
            field.assign(links)
            return field.force(BETA)

    monkeypatch.setattr(Domain, "dispatch", logged)
    monkeypatch.setattr(_halos, "is_cuda_aware", lambda: True)
    with ThreadPoolExecutor(2) as threads:
        close(list(threads.map(work, ranks)), [oracle.force(links, BETA, dims)] * 2)
    # The first rank has 5 slices of 24 sites, of which 3 need no halo and fill 2 tiles.
    where = "device" if native.kind == "cuda" else "host"
    assert ranks[0].log == [("pack", None, 64), ("kick", 0, 64), where, ("kick", 64, 56)]


def test_links_that_a_device_cannot_bind_are_split(native, monkeypatch):
    dims, backend = (12, 2, 2, 8), native._backend
    monkeypatch.setattr(backend, "limits", backend.limits._replace(storage_bytes=360 * 576))
    links = oracle.random_links(dims, np.random.default_rng(5))
    close(lattice.plaquette(links, dims, device=native), oracle.plaquette(links, dims))


def test_a_helical_table_runs_but_cannot_be_cut(native):
    table = (np.arange(120)[:, None, None] + np.outer([30, 10, 5, 1], [1, -1])) % 120
    chain = lattice.HMC("cold", BETA, neighbors=table, steps=2, device=native)
    assert 0 < chain.trajectory(metropolis=False).plaquette < 0.9
    with pytest.raises(ValueError, match="twisted or in pieces"):
        lattice.plaquette(LINKS, neighbors=table, domains=2, device=native)


def test_the_force_is_the_actions_derivative(native):
    force = lattice.force(LINKS, BETA, DIMS, device=native)
    one_link = np.zeros_like(MOMENTA)
    one_link[77, 2] = MOMENTA[77, 2]
    for x in (MOMENTA, one_link):
        ends = [lattice.plaquette(oracle.exponential(h * x) @ LINKS, DIMS, device=native) for h in (1e-5, -1e-5)]
        slope = -BETA * 6 * 120 * (ends[0] - ends[1]) / 2e-5
        assert np.einsum("smij,smji", x, force) == pytest.approx(slope, rel=1e-6)


def test_the_plaquette_is_gauge_invariant(native):
    gauge = oracle.exponential(3 * oracle.random_momenta((120,), np.random.default_rng(6)))
    turned = gauge[:, None] @ LINKS @ oracle.dagger(gauge[TABLE[:, :, 0]])
    close(lattice.plaquette(turned, DIMS, device=native), oracle.plaquette(LINKS, DIMS), 1e-14)


def test_updates(native):
    close(lattice.kinetic_energy(MOMENTA, device=native), oracle.kinetic_energy(MOMENTA), 1e-11)
    kicked = lattice.update_momenta(LINKS, MOMENTA, BETA, -0.2, DIMS, device=native)
    close(kicked, MOMENTA - 0.2 * oracle.force(LINKS, BETA, DIMS))
    # Equal eigenvalues and zero are where closed formulas for the exponential fail.
    momenta = MOMENTA.copy()
    momenta[0, :2] = np.zeros((3, 3)), 1j * np.diag([1, 1, -2])
    for step in (0, 1e-9, -0.1, 0.6, 5, 30):
        found = lattice.update_links(LINKS, momenta, step, device=native)
        close(found, oracle.exponential(step * momenta) @ LINKS, 1e-14 * max(step, 1))


@pytest.mark.parametrize("entry", [np.nan, np.inf, 0.5])
def test_the_first_bad_momentum_is_named(reference, entry):
    momenta = MOMENTA.copy()
    momenta[0] *= 1e9
    momenta[[9, 70], 2, 1, 0] = entry
    with pytest.raises(ValueError, match="at site 9, mu = 2, is not traceless and anti-Hermitian"):
        lattice.kinetic_energy(momenta, device=reference)


@pytest.mark.parametrize("integrator", ["leapfrog", "omelyan"])
def test_trajectories_reverse_and_err_as_the_step_squared(native, integrator):
    def run(links, momenta, steps):
        return lattice.integrate(
            links, momenta, BETA, DIMS, length=0.5, steps=steps, integrator=integrator, device=native
        )

    def energy(links, momenta):
        return oracle.action(links, BETA, DIMS) + oracle.kinetic_energy(momenta)

    links, momenta, delta_h = run(LINKS, MOMENTA, 10)
    close(delta_h, energy(links, momenta) - energy(LINKS, MOMENTA), 1e-10)
    assert abs(links - LINKS).max() > 0.5
    for found, expected in zip(run(links, -momenta, 10), (LINKS, -MOMENTA, -delta_h), strict=True):
        close(found, expected, 1e-11)
    assert delta_h / run(LINKS, MOMENTA, 20)[2] == pytest.approx(4, rel=0.03)
    assert delta_h / run(LINKS, MOMENTA, 40)[2] == pytest.approx(16, rel=0.03)


def test_df64(native, plain, monkeypatch):
    expected = measured(native, neighbors=TABLE)[2]
    chain = lattice.HMC("hot", BETA, neighbors=TABLE, steps=4, device=native).trajectory(metropolis=False)
    if plain.name.startswith("llvmpipe"):
        # The arithmetic is strict, so it is the same in rolled loops, which compile several times as fast.
        monkeypatch.setattr(loomc, "load", partial(loomc.load, opt=1))
    options = {"neighbors": TABLE, "precision": "df64"}
    plaquette, force, delta_h = measured(plain, **options)
    close(plaquette, oracle.plaquette(LINKS, DIMS), 1e-14)
    assert 1e-14 < abs(force - oracle.force(LINKS, BETA, DIMS)).max() < 1e-12
    close(delta_h, expected, 1e-9)
    close(
        lattice.HMC("hot", BETA, steps=4, domains=2, device=plain, **options).trajectory(metropolis=False), chain, 1e-9
    )


def test_two_dimensions_have_the_exact_plaquette(plain):
    """There, plaquettes are independent but for one constraint, and Weyl's measure gives their mean."""
    a, b = np.meshgrid(*[np.linspace(0, 2 * np.pi, 64, endpoint=False)] * 2)
    trace = (np.cos(a) + np.cos(b) + np.cos(a + b)) / 3
    weight = (np.sin((a - b) / 2) * np.sin(a + b / 2) * np.sin(b + a / 2)) ** 2 * np.exp(6 * trace)
    chain = lattice.HMC("hot", 6, (8, 4), steps=3, length=0.55, integrator="leapfrog", device=plain)
    chain.run(20, metropolis=False)
    made = chain.run(520)[20:]
    assert 0.4 < made.accepted.mean() < 0.9
    close(made.accepted.mean(), np.exp(-made.delta_h).clip(max=1).mean(), 0.06)
    plaquette, boltzmann = lattice.estimate(made.plaquette), lattice.estimate(np.exp(-made.delta_h))
    assert abs(plaquette.mean - np.average(trace, weights=weight)) < 3.5 * plaquette.error < 0.02
    assert abs(boltzmann.mean - 1) < 3.5 * boltzmann.error < 0.2


def test_threefry_gives_its_published_words(reference):
    source = "kernel(1) fn k(mut x: [vec4u])\n x[0] = threefry(x[0], x[1])\nend"
    files = [ROOT / "loomc" / "lib" / "lattice" / name for name in ("su3.flow", "random.flow")]
    words = np.frombuffer(bytes.fromhex("243f6a8885a308d313198a2e03707344a4093822299f31d0082efa98ec4e6c89"), ">u4")
    words = words.astype(np.uint32)
    loomc.compile(source, lang="flow", include=files)["k"](words, groups=1, device=reference)
    assert words[:4].tolist() == [0x59CD1DBB, 0xB8879579, 0x86B5D00C, 0xAC8B6D84]


def test_random_fields_have_their_distributions(native):
    field = lattice.GaugeField("hot", (8, 8, 8, 8), device=native, seed=2**64 - 1)
    field._draw("refresh", 2**40)
    links, momenta = field.numpy().reshape(-1, 3, 3), field._momenta().reshape(-1, 3, 3)
    close(links @ oracle.dagger(links) - np.eye(3), 0)
    traces = np.trace(links, axis1=1, axis2=2)
    close([np.mean(each) for each in (traces, abs(traces) ** 2, traces**3)], [0, 1, 1], 0.06)
    # The components in an orthonormal basis of the algebra are independent and normal.
    upper, diagonal = momenta[:, (0, 0, 1), (1, 2, 2)] * 2**0.5, np.einsum("sii->is", momenta).imag
    parts = np.array([*upper.real.T, *upper.imag.T, (diagonal[0] - diagonal[1]) / 2**0.5, diagonal[2] * 1.5**0.5])
    close(parts @ parts.T / len(momenta), np.eye(8), 0.04)
    close([np.mean(parts**power) for power in (1, 3, 4)], [0, 0, 3], 0.1)


def test_a_chain_is_the_same_in_any_ordering_and_on_any_looms(native):
    def ending(**where):
        chain = lattice.HMC("hot", BETA, seed=7, steps=3, device=native, **where)
        chain.run(2, metropolis=False)
        return chain.numpy()

    expected, morton = ending(dims=DIMS), oracle.coordinates_of(DIMS, "morton")
    np.testing.assert_array_equal(ending(dims=DIMS, ordering=SHUFFLE, domains=3), expected[SHUFFLE])
    np.testing.assert_array_equal(
        ending(neighbors=oracle.table_of(morton)), expected[np.ravel_multi_index(morton.T, DIMS)]
    )


@pytest.mark.parametrize("where", [{"dims": DIMS}, {"neighbors": TABLE}], ids=["inline", "table"])
def test_a_chain_goes_on_from_its_state(native, where):
    chain = lattice.HMC(LINKS, BETA, seed=3, steps=4, device=native, **where)
    chain.run(6, metropolis=False)
    state, made = chain.state(), chain.run(8)
    assert (state["trajectories"], chain.trajectories, set(made.accepted)) == (6, 14, {False, True})
    resumed = lattice.HMC(**state, device=native)
    np.testing.assert_array_equal(resumed.run(8), made)
    np.testing.assert_array_equal(resumed.numpy(), chain.numpy())
    close(made.plaquette[-1], oracle.plaquette(chain.numpy(), DIMS))


def test_a_chain_follows_its_parameters(native):
    chain = lattice.HMC(LINKS, BETA, DIMS, steps=2, device=native)
    for name, value in ("beta", 3), ("steps", 3), ("length", 0.5), ("integrator", "leapfrog"), ("beta", 3):
        setattr(chain, name, value)
        fresh = lattice.HMC(**chain.state(), device=native)
        assert chain.trajectory(metropolis=False) == fresh.trajectory(metropolis=False)


def test_a_chain_has_the_same_bits_on_another_device(native, reference):
    chain = lattice.HMC("hot", BETA, neighbors=TABLE, steps=2, device=native)
    chain.trajectory(metropolis=False)
    moved = lattice.HMC(**chain.state(), device=reference)
    assert moved.trajectory(metropolis=False) == chain.trajectory(metropolis=False)
    np.testing.assert_array_equal(moved.numpy(), chain.numpy())


def test_a_rejected_or_interrupted_trajectory_changes_nothing(native, monkeypatch):
    chain = lattice.HMC(LINKS, BETA, DIMS, steps=1, length=3, domains=2, device=native)
    assert not chain.trajectory().accepted
    np.testing.assert_array_equal(chain.numpy(), LINKS)

    def interrupt(domain):
        raise KeyboardInterrupt

    chain.force(BETA)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Domain, "pack", interrupt)
        chain.trajectory()
    assert chain.trajectories == 1
    close(chain.force(BETA), oracle.force(LINKS, BETA, DIMS))


def test_a_field_frees_its_looms(native):
    with lattice.GaugeField("cold", DIMS, device=native) as field:
        assert field.plaquette() == 1
    with pytest.raises(LoomError, match="closed"):
        field.plaquette()
    field = lattice.GaugeField("cold", DIMS, device=native)
    loom = field._decomposition.domains[0].launched()
    gc.disable()
    del field
    closed = loom.closed
    gc.enable()
    assert closed


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lattice.plaquette(LINKS), TypeError, "give dims= or neighbors="),
        (lambda: lattice.plaquette(LINKS.real, DIMS), TypeError, "must be complex128, not float64"),
        (lambda: lattice.plaquette(LINKS[..., :2], DIMS), ValueError, r"the shape \(volume, 4, 3, 3\)"),
        (lambda: lattice.plaquette(LINKS, (4, 4, 4, 4)), ValueError, r"needs links of the shape \(256, 4, 3, 3\)"),
        (lambda: lattice.plaquette(LINKS, (12, 10)), ValueError, r"needs links of the shape \(120, 2, 3, 3\)"),
        (lambda: lattice.plaquette(LINKS[:60], neighbors=TABLE), ValueError, "for each of 60 sites"),
        (lambda: lattice.plaquette(LINKS, neighbors=TABLE + 1), lattice.TableError, "wrong at site 29"),
        (lambda: lattice.plaquette(LINKS, DIMS[::-1], neighbors=TABLE), ValueError, r"the extents \(4, 3, 2, 5\)"),
        (lambda: lattice.plaquette(LINKS, DIMS, neighbors=TABLE, ordering="morton"), lattice.TableError, "at site 0"),
        (lambda: lattice.plaquette(LINKS, DIMS, precision="f32"), ValueError, "one of 'f64', 'f64-fused', 'df64'"),
        (lambda: lattice.plaquette(LINKS, DIMS, domains=7), ValueError, "cannot be cut into 7 domains"),
        (lambda: lattice.plaquette(LINKS, DIMS, domains=(5, 1, 1, 1)), ValueError, "cannot be cut into"),
        (lambda: lattice.plaquette(LINKS, DIMS, domains=2.0), TypeError, "a count of domains must be an integer"),
        (lambda: lattice.plaquette(LINKS, TABLE.ravel().tolist()), ValueError, r"extents, not \[30, .{,20}\.\.\.\]$"),
        (lambda: lattice.plaquette(LINKS, DIMS, comm="world"), TypeError, "a communicator of mpi4py"),
        (lambda: lattice.force(LINKS, np.nan, DIMS), ValueError, "beta must be finite"),
        (lambda: lattice.update_links(LINKS, MOMENTA[1:], 0.1), ValueError, "the momenta must have the shape"),
        (lambda: lattice.HMC(2 * LINKS, BETA, DIMS), ValueError, r"is not in SU\(3\)"),
        (lambda: lattice.HMC("warm", BETA, DIMS), ValueError, "one of 'cold', 'hot'"),
        (lambda: lattice.HMC("cold", BETA, DIMS, steps=0), ValueError, "steps must be at least 1"),
        (lambda: lattice.HMC("cold", BETA, DIMS, seed=-1), ValueError, "the seed must be at least 0"),
        (lambda: lattice.HMC("cold", BETA, DIMS, integrator="euler"), ValueError, "one of 'leapfrog', 'omelyan'"),
    ],
)
def test_bad_arguments(call, error, message, monkeypatch):
    monkeypatch.setenv("LOOMC_DEVICE", "reference")
    with pytest.raises(error, match=message):
        call()


def test_a_lattice_past_the_devices_memory_is_refused_at_once(native):
    with pytest.raises(OutOfMemory, match="the links take 309,237,645,312 bytes"):
        lattice.GaugeField("cold", (256, 128, 128, 128), device=native)


_RANK = """
import sys
import numpy as np
from mpi4py.MPI import COMM_WORLD as world
from loomc.lib import lattice

given = np.load(sys.argv[1])
for comm in (world, world.Split(world.rank // 2)):
    links, where = given["links"], {"dims": given["dims"], "ordering": given["ordering"], "comm": comm}
    found = {"plaquette": lattice.plaquette(links, **where), "force": lattice.force(links, 5.7, domains=4, **where)}
    found["delta_h"] = lattice.integrate(links, given["momenta"], 5.7, steps=3, length=0.3, **where)[2]
    chain = lattice.HMC("cold", 5.7, steps=8, **where)
    chain.assign(links[chain.sites])
    found |= {"made": chain.run(3), "links": chain.numpy(), "sites": chain.sites, "own": chain.numpy(local=True)}
    chain.beta += comm.rank
    try:
        chain.trajectory()
    except ValueError as error:
        np.savez(f"{sys.argv[1]}.{comm.size}.{world.rank}.npz", refusal=str(error), **found)
"""


def test_mpi_ranks_agree(native, tmp_path):
    """Four ranks work together, and then as two pairs."""
    plaquette, force, delta_h = measured(native, neighbors=TABLE)
    chain = lattice.HMC(LINKS, BETA, neighbors=TABLE, steps=8, device=native)
    made, links = chain.run(3), chain.numpy()[SHUFFLE]
    np.savez(
        path := tmp_path / "given.npz", links=LINKS[SHUFFLE], momenta=MOMENTA[SHUFFLE], dims=DIMS, ordering=SHUFFLE
    )
    # These let Open MPI run in a container, on fewer cores than ranks, and without the network.
    run = run_mpi(["-n", "4", sys.executable, "-m", "mpi4py", "-c", _RANK, path], LOOMC_DEVICE=native.kind)
    assert run.returncode == 0, run.stderr

    results = [dict(np.load(f"{path}.{ranks}.{rank}.npz")) for ranks in (4, 2) for rank in range(4)]
    for decomposition in (results[:4], results[4:6], results[6:]):
        assert sorted(np.concatenate([found["sites"] for found in decomposition])) == list(range(120))
    for found in results:
        close(found["plaquette"], plaquette, 1e-15)
        close([found["delta_h"], *found["made"]["delta_h"]], [delta_h, *made.delta_h], 1e-11)
        np.testing.assert_equal([found["force"], found["links"]], [force[SHUFFLE], links])
        np.testing.assert_array_equal(found["own"], links[found["sites"]])
        assert "ranks 0 and 1 differ in their parameters" in str(found["refusal"])


def test_the_example_plots_a_scan(native, tmp_path, monkeypatch, capsys):
    options = ["--dims", *map(str, DIMS), "--betas", "2", "8", "--trajectories", "12", "-o", tmp_path / "scan.svg"]
    monkeypatch.setenv("LOOMC_DEVICE", native.kind)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", ["beta_scan.py", *map(str, options)])
    runpy.run_path(str(ROOT / "examples" / "beta_scan.py"), run_name="__main__")
    printed = capsys.readouterr()
    # The expansions for strong and weak coupling give 0.13 and 0.73.
    close([float(line.split()[3]) for line in printed.out.splitlines()[:2]], [0.13, 0.72], 0.04)
    assert "100%" in printed.err
    assert "Mean plaquette" in (tmp_path / "scan.svg").read_text()
