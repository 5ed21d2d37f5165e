"""Seeded random programs of expressions, views and writes, run on device arrays and on NumPy's.

Nothing is read back until a program ends, so its expressions are still pending when their inputs are written.
"""

import operator
import os
import random

import numpy as np
import pytest

import loomc.array_api as xp
from tests.array_api.conftest import same

#: Set this to run more programs, as a fuzzer.
SEEDS = int(os.environ.get("LOOMC_TEST_ARRAY_SEEDS", "4"))
DTYPES = ["f4", "f4", "i4", "f8", "u1", "i8", "?", "f2", "u4", "i2"]
BINARY = ["+", "-", "*", "+", "-", "*", "/", "//", "%", "<", ">=", "==", "&", "|", "^"]
ENDS = [None, None, None, 0, 1, 2, -1, -2, 9]


class Program:
    def __init__(self, seed, device):
        self.rng, self.lines, self.host, self.device = random.Random(seed), [], {"xp": np}, {"xp": xp}
        self.host |= {"array": as_array, "no_loss": no_loss, "rows": rows}
        self.device |= {"array": lambda x: x, "no_loss": no_loss, "rows": rows}
        for name in "abcd":
            shape = self.rng.choice([(4, 4), (4, 4), (4,), (3, 4, 4), (4, 1)])
            values = np.random.default_rng([seed, ord(name)]).integers(-9, 9, shape).astype(self.rng.choice(DTYPES))
            self.host[name], self.device[name] = values, device.array(values)

    def name(self):
        return self.rng.choice([each for each in self.host if len(each) == 1])

    def index(self):
        pick = self.rng.choice
        parts = [
            pick([f"{pick(ENDS)}:{pick(ENDS)}:{pick([1, 1, -1, 2])}", "1:", ":-1", "::-1", "0", "-1", "None", "..."])
            for _ in range(pick([1, 1, 2]))
        ]
        if self.rng.random() < 0.2:
            parts.insert(pick([0, 1]), pick(["[2, 0, 2, -1]", "[[1], [0]]", f"{self.name()} > 0"]))
        return ", ".join(parts)

    def expression(self, depth):
        pick = self.rng.choice
        if not depth:
            return self.name() + pick(["", "", "", ".T", f"[{self.index()}]"])
        x, y = self.expression(depth - 1), self.expression(self.rng.randrange(depth))
        axis = pick([None, 0, -1])
        forms = [f"({x} {pick(BINARY)} {y})"] * 6 + [f"({x} {pick(BINARY)} {pick([2, -3, 0.5, True])})"] * 2
        forms += [f"abs({x})", f"xp.maximum({x}, {y})", f"xp.where({y} > 0, {x}, 1)", f"{x}[{self.index()}]"]
        forms += [f"rows({x}).{pick(['min', 'max', 'argmax', 'any'])}({axis})", f"rows({x} > 0).sum({axis})"]
        return pick([*forms, f"xp.concat([{x}, {y}])", f"{x}.astype('f4')"])

    def statement(self):
        pick, value, target = self.rng.choice, self.expression(self.rng.randrange(3)), self.name()
        write = f"{target}[{self.index()}] = no_loss({value}, {target})"
        update = f"{target}[None, {self.index()}] {pick('+-*')}= {value}"
        return pick([f"{pick('efgh')} = array({value})", f"{pick('efgh')} = array({value})", write, write, update])

    def step(self):
        """Run a statement that NumPy accepts."""
        while True:
            line = self.statement()
            try:
                exec(line, self.host)
                break
            except (TypeError, ValueError, IndexError, OverflowError):
                continue
        self.lines.append(line)
        exec(line, self.device)


def as_array(value):
    return np.array(value) if isinstance(value, np.generic) else value


def rows(value):
    """NumPy lets an array without dimensions be reduced along an axis."""
    return value if value.ndim else value[None]


def no_loss(value, target):
    """A float that an integer cannot hold has no one conversion."""
    return operator.gt(value, 0) if value.dtype.kind == "f" and target.dtype.kind in "iu" else value


def check(seed, device):
    program = Program(seed, device)
    try:
        for _ in range(8):
            program.step()
        for name in [each for each in program.host if len(each) == 1]:
            same(program.device[name], program.host[name], label=name)
    except Exception as error:
        error.add_note("\n".join(program.lines))
        raise


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_the_reference_device(reference, seed):
    check(seed, reference)


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS // 4))
def test_on_a_driver(native, seed):
    check(seed, native)
