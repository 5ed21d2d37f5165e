"""Every form of every instruction, against NVIDIA's disassembler and against loomc's own decoder."""

import os
import re
import shutil
import subprocess
from itertools import product
from random import Random

import pytest

import loomc
from loomc.backends import sass
from loomc.backends.sass import encoder, fields
from loomc.backends.sass.encodings import forms
from loomc.dialects.machine import Const, Imm, Label, LabelOp, Reg
from tests.conftest import lacking

ARCHITECTURES = {70: "volta", 80: "ampere", 90: "hopper"}


def operand(field, modifiers, random, is_result):
    if isinstance(field, fields.Absent):
        return Imm(0)
    if isinstance(field, fields.Distance):
        return Label(random.randrange(2))
    if isinstance(field, fields.Literal):
        if field.type in ("f32", "f64"):
            return Imm(0xC0140000 << 32, 2) if field.type == "f64" else Imm(0x40A00000)
        bits = sum(size for _, size in field.runs)
        value = random.randrange(3, 1 << bits - 1) | 3
        return Imm(-value & 0xFFFFFFFF if field.type == "signed" and random.random() < 0.5 else value)
    width = field.decode(0, modifiers).width
    modifier = "" if is_result else "".join(name for name, _ in field.signs if random.random() < 0.5)
    if isinstance(field, fields.Constant):
        return Const(random.choice([0, 4]), 8 * random.randrange(1, 512), width, modifier)
    count = {"R": 248, "U": 60, "P": 7, "B": 16}[field.file]
    return Reg(field.file, random.randrange(0, count, width), width, modifier)


def samples(sm):
    """Each form with each choice of modifiers, twice, between two labels."""
    random, code = Random(sm), []
    for form in forms(sm):
        for modifiers in [*product(*(choice.bits for choice in form.modifiers))] * 2:
            defs, sources = (
                [operand(each, modifiers, random, own is form.defs) for each in own]
                for own in (form.defs, form.sources)
            )
            if form.kind.name.startswith("sass.iadd3") and sources[0].modifier and hasattr(sources[1], "modifier"):
                # Only one of the first two may be negated.
                sources[1] = sources[1]._replace(modifier="")
            guard = Reg("P", random.randrange(7), 1, random.choice(["", "!"]))
            op = form.kind.of(
                defs, sources, modifiers, guard if random.random() < 0.5 and form.kind.unit != "uniform" else None
            )
            op.stall, op.merges = 15 if form.kind.name == "sass.errbar" else random.randrange(1, 12), bool(op.guard)
            if form.kind.name in ("sass.ffma", "sass.dfma") and all(
                getattr(each, "file", "") == "R" for each in sources
            ):
                op.reuse = random.randrange(1, 8)
            assert encoder.form_of(sm, op) is form
            code.append(op)
    return [LabelOp.of((), [Label(0)]), *code[:-1], LabelOp.of((), [Label(1)]), code[-1]]


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_decoding_undoes_encoding(sm):
    code = samples(sm)
    last = Label(len(code) - 3)
    texts = [(op.name, op.assembly().replace("$1", str(last))) for op in code]
    assert [(op.name, op.assembly()) for op in encoder.decode(sm, encoder.encode(sm, code))] == texts


@pytest.fixture(scope="module")
def nvdisasm(tmp_path_factory):
    """That of CUDA 12, since later ones have dropped Volta."""
    if "LOOMC_TEST_NVDISASM" in os.environ:
        return os.environ["LOOMC_TEST_NVDISASM"]
    folder = tmp_path_factory.mktemp("nvdisasm")
    create = ["micromamba", "create", "-y", "-r", folder, "-p", folder / "env", "-c", "conda-forge", "--no-deps"]
    if (
        not shutil.which("micromamba")
        or subprocess.run([*create, "cuda-nvdisasm=12.9"], capture_output=True).returncode
    ):
        lacking("LOOMC_TEST_NVDISASM, or a micromamba that can install nvdisasm,")
    return folder / "env" / "bin" / "nvdisasm"


def instructions(text):
    """The words of each line, with numbers as their values. nvdisasm names some products by what they amount to."""

    def value(word):
        try:
            return int(word, 16) & 0xFFFFFFFF if "0x" in word else float(word)
        except ValueError:
            return word

    lines = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) *;", text)
    lines = [re.sub(r"IMAD\.(MOV|IADD|SHL)(\.U32)?", "IMAD", line).replace("|.reuse", ".reuse|") for line in lines]
    return [[value(word) for word in re.split(r"[ ,]+|([][+])", line) if word] for line in lines]


@pytest.mark.heavy
@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_nvdisasm_reads_each_form_as_what_was_meant(sm, nvdisasm, tmp_path):
    raw = encoder.encode(sm, samples(sm))
    (tmp_path / "code").write_bytes(raw)
    run = subprocess.run([nvdisasm, "-b", f"SM{sm}", tmp_path / "code"], capture_output=True, text=True)
    assert run.stderr == ""
    pairs = zip(instructions("\n".join(encoder.listing(sm, raw))), instructions(run.stdout), strict=True)
    assert [(meant, read) for meant, read in pairs if meant != read] == []


@pytest.mark.heavy
@pytest.mark.parametrize(("sm", "target"), ARCHITECTURES.items())
def test_nvdisasm_reads_a_cubin(sm, target, nvdisasm, tmp_path):
    source = """
        @group(0) @binding(0) var<storage, read_write> x: array<u32>;
        var<workgroup> near: array<u32, 8>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {
          var own = array(2u, 3u, 5u);
          own[x[i]] = array(7u, 11u, 13u)[i];
          near[i] = own[i];
          workgroupBarrier();
          x[i] = near[7 - i];
        }"""
    code = loomc.compile(source, target=target).emit("sass")
    (tmp_path / "main.cubin").write_bytes(code)
    run = subprocess.run([nvdisasm, tmp_path / "main.cubin"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert all(
        each in run.stdout for each in (f"EF_CUDA_SM{sm}", "EIATTR_KPARAM_INFO", ".nv.shared.main", ".dword\t$tables")
    )
    meant = instructions(sass.disassemble(code))
    assert [line[0] for line in instructions(run.stdout)[: len(meant)]] == [line[0] for line in meant]
