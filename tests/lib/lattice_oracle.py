"""Lattices and SU(3) gauge theory in plain NumPy, from the definitions. Nothing here uses loomc."""

from itertools import combinations, permutations, product
from math import comb

import numpy as np


def coordinates_of(dims, ordering="lexicographic"):
    """Each site's coordinates, found by sorting all of them."""
    names = "txyz"[: len(dims)]
    scheme, _, order = ordering.partition(":")
    axes = [names.index(each) for each in (scheme if sorted(scheme) == sorted(names) else order or names)]
    twos = [(extent & -extent).bit_length() - 1 for extent in dims]

    def key(point):
        if scheme != "morton":
            return sum(point) % 2 if scheme == "even-odd" else 0, [point[axis] for axis in axes]
        bits = [point[axis] >> bit & 1 for bit in range(max(twos))[::-1] for axis in axes if bit < twos[axis]]
        return [point[axis] >> twos[axis] for axis in axes], bits

    return np.array(sorted(product(*map(range, dims)), key=key))


def table_of(points):
    """By site, axis and direction."""
    dims = points.max(axis=0) + 1
    sites = np.empty(dims, np.int64)
    sites[*points.T] = np.arange(len(points))
    steps = [[np.roll(sites, shift, axis)[*points.T] for shift in (-1, 1)] for axis in range(len(dims))]
    return np.transpose(steps, (2, 0, 1)).copy()


def dagger(a):
    return a.conj().mT


def algebra_part(a):
    anti = (a - dagger(a)) / 2
    return anti - np.trace(anti, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) / 3


def random_momenta(shape, rng):
    """With the weight exp(Tr P P / 2)."""
    return algebra_part(rng.standard_normal((*shape, 3, 3)) + 1j * rng.standard_normal((*shape, 3, 3)))


def exponential(p):
    values, vectors = np.linalg.eigh(-1j * p)
    return vectors * np.exp(1j * values)[..., None, :] @ dagger(vectors)


def random_links(dims, rng, spread=0.4):
    return exponential(spread * random_momenta((np.prod(dims), len(dims)), rng))


def _shifted(links, dims):
    """A function that gives the links along an axis, at each site plus the steps that it is given."""
    field = links.reshape(*dims, len(dims), 3, 3)

    def at(mu, forward=None, backward=None):
        found = field[..., mu, :, :] if forward is None else np.roll(field[..., mu, :, :], -1, forward)
        return (found if backward is None else np.roll(found, 1, backward)).reshape(-1, 3, 3)

    return at


def plaquette(links, dims):
    u, planes = _shifted(links, dims), combinations(range(len(dims)), 2)
    loops = [u(mu) @ u(nu, mu) @ dagger(u(mu, nu)) @ dagger(u(nu)) for mu, nu in planes]
    return np.trace(loops, axis1=-2, axis2=-1).real.mean() / 3


def action(links, beta, dims):
    return beta * len(links) * comb(len(dims), 2) * (1 - plaquette(links, dims))


def force(links, beta, dims):
    u, staples = _shifted(links, dims), np.zeros_like(links)
    for mu, nu in permutations(range(len(dims)), 2):
        staples[:, mu] += u(nu, mu) @ dagger(u(mu, nu)) @ dagger(u(nu))
        staples[:, mu] += dagger(u(nu, mu, nu)) @ dagger(u(mu, None, nu)) @ u(nu, None, nu)
    return -beta / 3 * algebra_part(links @ staples)


def kinetic_energy(momenta):
    return (abs(momenta) ** 2).sum() / 2
