"""The machines that code can be tuned for, as data, and which of them a device is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol


class Latencies(NamedTuple):
    """Cycles until a result can be used."""

    arithmetic: int
    f64: int
    #: Division, roots and transcendentals.
    special: int
    workgroup: int
    memory: int


@dataclass(frozen=True)
class Target:
    name: str
    #: The 32-bit registers that one invocation can hold without spilling.
    registers: int
    #: Those of one compute unit, which all its invocations share.
    register_file: int
    latencies: Latencies
    subgroup_size: int = 32
    #: Workgroup memory's banks, each 4 bytes wide.
    banks: int = 32
    #: Whether `Fma` is known to round once, in f32 and f64. Code that counts on it is wrong elsewhere.
    fuses: bool = False
    #: Whether its f64 division and square root are known to be correctly rounded.
    divides_f64: bool = False
    #: Whether its f32 reciprocal is known to be within 1 ULP, and its `exp2` within 2, as PTX documents.
    tight_approximations: bool = False
    #: Those of `FLOAT_CONTROLS` that its driver has.
    float_controls: frozenset[str] = frozenset()
    #: Whether its driver takes `x * 0` for 0 and `x + 0` for `x`, whatever it is told.
    folds_zeros: bool = False
    #: Whether its driver never sees `NoContraction`.
    loses_exactness: bool = False
    #: Whether it has an instruction for the dot product of four bytes.
    dot4: bool = False
    #: Whether its driver miscounts the iterations of some loops when it unrolls them.
    miscounts_iterations: bool = False
    #: Whether its driver compares an i32 that was widened to i64 wrongly with a constant.
    miscompares_widened: bool = False
    #: Whether its driver, given a choice of two constants or a branch on an integer, folds the arithmetic that follows.
    folds_choices: bool = False
    #: Whether its driver loses a value that is used after its loop, in an invocation that leaves before its neighbours.
    loses_loop_values: bool = False
    #: Whether its driver packs an infinity as a NaN of 16 bits.
    mispacks_infinities: bool = False
    #: Whether its driver gives the results of a divergent loop registers of their own, through every iteration.
    holds_loop_results: bool = False
    #: If its driver spills loaded values that have to wait, the registers that the loads shared by the copies of an
    #: unrolled loop may fill. Other loads are then delayed where registers are short.
    load_registers: int | None = None
    #: The passes that help nowhere on it.
    off: frozenset[str] = frozenset()


#: The device features by which floats of each width keep NaN, infinities and signed zeros, and keep subnormals.
_SPECIALS = frozenset(["specials16", "specials32", "specials64"])
FLOAT_CONTROLS = _SPECIALS | {"subnormals16", "subnormals32", "subnormals64"}
#: The flags that make code wrong on a device that does not live up to them.
PROMISES = ("fuses", "divides_f64", "tight_approximations")
#: The flags that make code right on a driver with some fault.
FAULTS = (
    "folds_zeros",
    "folds_choices",
    "miscounts_iterations",
    "miscompares_widened",
    "loses_loop_values",
    "mispacks_infinities",
)

#: Its binaries may meet any driver, so it has the workarounds that cost next to nothing.
_PLAIN = Target("generic", 128, 65536, Latencies(4, 16, 20, 30, 400), folds_zeros=True, miscompares_widened=True)
GENERIC = replace(_PLAIN, loses_loop_values=True, mispacks_infinities=True)
#: The driver does these itself.
_NVIDIA_OFF = frozenset(["reduce-strength", "sink"])
#: A CPU has no banks, gathers each lane's element by itself, and reorders as it runs.
_CPU_OFF = _NVIDIA_OFF | {"partial-unroll", "prefetch", "split-branches", "schedule"}
_CPU_OFF |= {"merge-checks", "spread-banks", "vectorize", "coarsen", "convert-ifs", "gather-atomics"}
_CPU_OFF |= {"swizzle-ids"}
#: naga refuses two variables with one binding, and wants access modes as the source declares them.
_WGPU_OFF = frozenset(["merge-checks", "vectorize", "mark-read-only"])
_RDNA_LATENCIES = Latencies(5, 22, 10, 40, 500)
_VOLTA = Target("volta", 255, 65536, Latencies(4, 8, 18, 19, 400), fuses=True, dot4=True, off=_NVIDIA_OFF)
_VOLTA = replace(_VOLTA, divides_f64=True, tight_approximations=True, float_controls=_SPECIALS | {"subnormals16"})
_NVK = replace(_VOLTA, name="nvk", fuses=False, divides_f64=False, tight_approximations=False, off=frozenset())
#: With subgroups of 16, an invocation has 128 registers, of which addresses, masks and uniform values take a quarter.
#: It may meet any of Intel's drivers, old ones too, so it keeps the workarounds for Mesa's faults.
_INTEL = replace(_PLAIN, name="intel", registers=96, register_file=131072)
#: The accesses under a merged check are all live at once, and `sink` cannot delay some of them.
_INTEL_OFF = frozenset(["merge-checks"])

TARGETS = {
    each.name: each
    for each in (
        GENERIC,
        _VOLTA,
        replace(_VOLTA, name="turing", latencies=Latencies(4, 48, 18, 22, 450)),
        replace(_VOLTA, name="ampere", latencies=Latencies(4, 48, 18, 23, 470)),
        replace(_VOLTA, name="ada", latencies=Latencies(4, 48, 18, 30, 540)),
        replace(_VOLTA, name="hopper", latencies=Latencies(4, 8, 18, 29, 480)),
        replace(_NVK, holds_loop_results=True),
        Target("rdna", 256, 131072, _RDNA_LATENCIES, dot4=True, float_controls=_SPECIALS | {"subnormals32"}),
        replace(_INTEL, dot4=True, float_controls=FLOAT_CONTROLS, load_registers=32, off=_INTEL_OFF),
        replace(GENERIC, name="wgpu", loses_exactness=True, off=_WGPU_OFF),
        Target(
            "lavapipe",
            64,
            65536,
            Latencies(4, 4, 14, 20, 20),
            subgroup_size=8,
            banks=1,
            folds_zeros=True,
            folds_choices=True,
            divides_f64=True,
            float_controls=_SPECIALS,
            miscounts_iterations=True,
            miscompares_widened=True,
            off=_CPU_OFF,
        ),
    )
}

_NVIDIA = 0x10DE
#: The other vendors that have a target, by PCI number.
_VENDORS = {0x1002: "rdna", 0x8086: "intel"}
#: The first PCI device number of each range of NVIDIA's, and its generation. Later chips count as the last one.
_GENERATIONS = (
    (0x0000, "generic"),
    (0x1D80, "volta"),
    (0x1E00, "turing"),
    (0x2080, "ampere"),
    (0x2180, "turing"),
    (0x2200, "ampere"),
    (0x2300, "hopper"),
    (0x2400, "ampere"),
    (0x2680, "ada"),
)
#: The same by compute capability, which is what CUDA tells.
_CAPABILITIES = ((0, "volta"), (75, "turing"), (80, "ampere"), (89, "ada"), (90, "hopper"), (120, "ada"))


class _Device(Protocol):
    kind: str

    @property
    def chip(self) -> tuple[int, int, str]: ...


def for_device(device: _Device) -> str:
    """The name of the target that suits a device."""
    return "wgpu" if device.kind == "wgpu" else _for_driver(device)


def faults_of(device: _Device) -> tuple[str, ...]:
    """Those of `FAULTS` that a device's driver has, whichever target a kernel is tuned for."""
    own = TARGETS[_for_driver(device)]
    return tuple(flag for flag in FAULTS if getattr(own, flag))


def _for_driver(device: _Device) -> str:
    vendor, number, driver = device.chip
    if device.kind == "cuda":
        return next(name for start, name in reversed(_CAPABILITIES) if number >= start)
    if driver == "llvmpipe":
        return "lavapipe"
    if driver == "NVK":
        return "nvk"
    # A driver on top of another API, such as Dozen, has the GPU's numbers but a compiler of its own.
    if vendor == _NVIDIA and driver == "NVIDIA":
        return next(name for start, name in reversed(_GENERATIONS) if number >= start)
    return _VENDORS.get(vendor, GENERIC.name)
