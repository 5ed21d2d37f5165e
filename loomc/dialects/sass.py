"""The `sass` dialect: NVIDIA's instructions from Volta on, one row each.

The files of registers are `R`, the predicates `P`, the uniform registers `U` and the convergence barriers `B`. A source
of 0 is the register `RZ`. An instruction has all its modifiers, even those that NVIDIA's syntax leaves out.
"""

from __future__ import annotations

from typing import Any

from loomc.dialects.machine import Instruction

OPS: list[type[Instruction]] = []

#: The memory that other invocations see.
_SHARED = ("global", "shared")


def _define(
    name: str, unit: str, doc: str, loads: tuple[str, ...] = (), stores: tuple[str, ...] = (), collective: bool = False
) -> type[Instruction]:
    fields = {"name": f"sass.{name}", "__doc__": doc, "unit": unit, "loads": loads, "stores": stores}
    flags = {"is_collective": collective, "is_speculatable": not (loads or stores or collective)}
    metaclass: Any = type(Instruction)
    OPS.append(metaclass(name.title().replace("_", "") + "Op", (Instruction,), fields | flags))
    return OPS[-1]


Mov = _define("mov", "alu", "d = a")
Sel = _define("sel", "alu", "d = a if p else b")
Prmt = _define("prmt", "alu", "d = the bytes of c:a that the nibbles of b choose")
Iadd3 = _define("iadd3", "alu", "d = a + b + c")
Iadd3Carry = _define("iadd3_carry", "alu", "d, carry = a + b + c")
Iadd3X = _define("iadd3_x", "alu", "d = a + b + c + carry")
Imad = _define("imad", "fma", "d = a * b + c")
ImadWide = _define("imad_wide", "wide", "d = a * b + c, where d and c have 64 bits")
Imnmx = _define("imnmx", "alu", "d = min(a, b) if p else max(a, b)")
Isetp = _define("isetp", "alu", "d = a comparison of a and b, combined with p")
IsetpEx = _define("isetp_ex", "alu", "The same for upper halves, where q is the comparison of the lower ones")
Lop3 = _define("lop3", "alu", "d = any bitwise function of a, b and c, by its truth table")
Plop3 = _define("plop3", "alu", "The same for predicates")
Shf = _define("shf", "alu", "d = one half of c:a, shifted by b")
Idp = _define("idp", "fma", "d = the dot product of the bytes of a and b, plus c")
Popc = _define("popc", "special", "d = the number of set bits")
Flo = _define("flo", "special", "d = the position of the highest set bit, or all ones")
Brev = _define("brev", "special", "d = the bits in reverse")

Fadd = _define("fadd", "fma", "d = a + b")
Fmul = _define("fmul", "fma", "d = a * b")
Ffma = _define("ffma", "fma", "d = a * b + c")
Fmnmx = _define("fmnmx", "alu", "d = min(a, b) if p else max(a, b)")
Fsetp = _define("fsetp", "alu", "d = a comparison of a and b, combined with p")
Mufu = _define("mufu", "special", "d = an approximate function of a. It flushes subnormals, and angles are in turns")
Dadd = _define("dadd", "f64", "d = a + b")
Dmul = _define("dmul", "f64", "d = a * b")
Dfma = _define("dfma", "f64", "d = a * b + c")
Dsetp = _define("dsetp", "f64", "d = a comparison of a and b, combined with p")
Hadd2 = _define("hadd2", "f16", "d = a + b, in each half")
Hmul2 = _define("hmul2", "f16", "d = a * b, in each half")
Hfma2 = _define("hfma2", "f16", "d = a * b + c, in each half")
Hadd2F32 = _define("hadd2_f32", "f16", "d = the lower half of a, as an f32")
Frnd = _define("frnd", "special", "d = a rounded to a whole number")
F2f = _define("f2f", "special", "From one float to another")
F2i = _define("f2i", "special", "From a float to an integer, toward zero")
I2f = _define("i2f", "special", "From an integer to a float")
I2fp = _define("i2fp", "alu", "The same in 32 bits, and quicker")

S2r = _define("s2r", "system", "d = a special register")
Uldc = _define("uldc", "uniform", "Uniform d = a constant")
Umov = _define("umov", "uniform", "Uniform d = a literal")
Ushf = _define("ushf", "uniform", "Uniform d = the lower half of c:a, shifted right by b")
Ldc = _define("ldc", "shared", "d = the constant that is b bytes after a", ("constant",))

# A global access has an address, a descriptor and an offset, and any other an address and an offset. Data comes last.
Ldg = _define("ldg", "global", "Loads from a buffer", ("global",))
LdgConstant = _define("ldg_constant", "global", "Loads from a buffer that nothing writes", ("constant",))
LdgStrong = _define("ldg_strong", "global", "Loads atomically", stores=("global",))
Stg = _define("stg", "global", "Stores to a buffer", stores=("global",))
StgStrong = _define("stg_strong", "global", "Stores atomically", stores=("global",))
Atomg = _define("atomg", "global", "Updates atomically, and gives the old value", stores=("global",))
AtomgCas = _define("atomg_cas", "global", "Compares and exchanges. It has no descriptor", stores=("global",))
Red = _define("red", "global", "Updates atomically", stores=("global",))
Lds = _define("lds", "shared", "Loads from workgroup memory", ("shared",))
LdsStrong = _define("lds_strong", "shared", "Loads atomically. Once scheduled, it is an `lds`", stores=("shared",))
Sts = _define("sts", "shared", "Stores to workgroup memory", stores=("shared",))
Atoms = _define("atoms", "shared", "Updates atomically, and gives the old value", stores=("shared",))
Reds = _define("reds", "shared", "Updates atomically", stores=("shared",))
AtomsCas = _define("atoms_cas", "shared", "Compares and exchanges", stores=("shared",))
Ldl = _define("ldl", "shared", "Loads from the invocation's own memory", ("local",))
Stl = _define("stl", "shared", "Stores to the invocation's own memory", stores=("local",))

Membar = _define("membar", "fence", "Waits until earlier accesses are visible", stores=_SHARED)
Errbar = _define("errbar", "fence", "Waits for the faults of earlier accesses", stores=_SHARED)
Cgaerrbar = _define("cgaerrbar", "fence", "The same for a cluster", stores=_SHARED)
Cctl = _define("cctl", "fence", "Invalidates the first level of cache", stores=_SHARED)
Bar = _define("bar", "fence", "Waits for the workgroup", stores=_SHARED, collective=True)
Nop = _define("nop", "alu", "Does nothing, but no access is moved across it", stores=_SHARED, collective=True)
Vote = _define("vote", "vote", "d = a bit for each active lane where p holds", collective=True)
Shfl = _define("shfl", "shared", "d = a from the lane that b chooses, if that is within the bound c", collective=True)

Bclear = _define("bclear", "setup", "Empties a convergence barrier", stores=("lanes",), collective=True)
Bssy = _define("bssy", "setup", "Puts the active lanes in a convergence barrier", stores=("lanes",), collective=True)
Break = _define("break", "branch", "Takes them out of one", stores=("lanes",), collective=True)
Bsync = _define("bsync", "branch", "Waits for all the lanes in one", stores=("lanes",), collective=True)
