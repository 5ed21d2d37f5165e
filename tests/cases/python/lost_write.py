"""A write to a copy that nothing reads is a mistake, and is not dropped in silence."""

from typing import NamedTuple

import numpy as np

import loomc


class Particle(NamedTuple):
    x: loomc.f32
    v: loomc.f32


def kick(particle):
    particle.v += 1


@loomc.jit(workgroup=1)
def step(particles: loomc.Array[Particle]):
    kick(particles[0])


particles = np.zeros(1, [("x", "f4"), ("v", "f4")])
try:
    step(particles, threads=1)
except loomc.CompileError as error:
    assert "lost_write.py:16" in str(error), error
else:
    assert particles["v"][0] == 1, particles
