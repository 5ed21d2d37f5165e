"""`loomc cosim FILE...`: run kernels on simulated hardware, and compare the results with the reference device's."""

from __future__ import annotations

import argparse
import math
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from loomc.cli.arguments import add_source_flags, job_for
from loomc.cli.console import show
from loomc.cli.kernel_inputs import Inputs, given_input
from loomc.cli.numbers import number
from loomc.cosim import Simulator, write_rtl
from loomc.driver.options import LEVELS
from loomc.jit.module import Module, build_module
from loomc.runtime import DeviceError, Policy, Session, SessionError
from loomc.support.diagnostics import CompileError, KernelWarning

_count = number(int, "a whole number from 0 to 2^31", lambda value: 0 <= value <= 1 << 31)
_seconds = number(float, "a positive number of seconds", lambda value: 0 < value < math.inf)
_SIZE = 256


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="loomc cosim",
        description="Run kernels on the simulated fabric and on the reference device, and compare the results.",
        allow_abbrev=False,
    )
    add = made.add_argument
    add("files", metavar="FILE", nargs="*", help="each is one epoch, in which all its kernels run")
    purpose = "an argument, as a .npy file or as JSON (default: seeded numbers)"
    add("--input", metavar="NAME=VALUE", type=given_input, action="append", default=[], help=purpose)
    add("--size", type=_count, metavar="N", help=f"of seeded arrays (default: the longest input's, or {_SIZE})")
    add("--threads", type=_count, metavar="N", nargs="+", help="along one to three axes (default: the size)")
    add("--seed", type=_count, default=0, help="of the inputs (default: 0)")
    add("--core", type=_count, metavar="N", help="run on this core alone")
    add("--timeout", type=_seconds, default=60, metavar="SECONDS", help="for each load or kernel (default: 60)")
    add("-O", dest="opt", type=int, choices=LEVELS, default=2, help="how much to optimise (default: 2)")
    add_source_flags(made)
    add("--waveform", metavar="FILE.vcd", help="write every signal to this file")
    design = made.add_mutually_exclusive_group().add_argument
    design("--channels", action="store_true", help="build the fabric without host memory")
    design("--rtl", metavar="DIR", help="simulate the SystemVerilog in this folder, and not the fabric")
    design("--connect", metavar="ADDRESS", help="use a running simulator: HOST:PORT, a cosim.cfg file, or env")
    instead = made.add_mutually_exclusive_group().add_argument
    instead("--serve", action="store_true", help="run no kernel, but print the simulator's address and wait")
    instead("--write-rtl", metavar="DIR", help="run no kernel, but write the fabric's SystemVerilog")
    return made


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    modules = [(path, _compile(path, arguments)) for path in arguments.files]
    kernels = [kernel for _, module in modules for kernel in module.values()]
    inputs = Inputs(kernels, dict(arguments.input), arguments.size, _SIZE, arguments.seed)
    try:
        with _terminable(), ExitStack() as stack:
            if arguments.write_rtl:
                write_rtl(arguments.write_rtl, not arguments.channels)
                return 0
            if arguments.connect:
                address = f"cosim:{arguments.connect.removeprefix('cosim:')}"
            else:
                simulator = Simulator(arguments.rtl, host_memory=not arguments.channels, waveform=arguments.waveform)
                address = stack.enter_context(simulator).address
                if arguments.serve:
                    print(address, flush=True)
                    raise DeviceError(f"the simulator has ended, with the status {simulator._process.wait()}")
            session = stack.enter_context(Session(address, timeout=arguments.timeout, perf=True))
            verdicts = [each for path, module in modules for each in _epoch(session, path, module, inputs, arguments)]
    except (DeviceError, SessionError) as error:
        raise CompileError(str(error)) from None
    except OSError as error:
        raise CompileError(error.strerror or str(error), error.filename and str(error.filename)) from None
    print(f"{'PASS' if all(verdicts) else 'FAIL'}: {sum(verdicts)} of {len(verdicts)} kernels match the reference")
    return int(not all(verdicts))


def _check_usage(arguments: argparse.Namespace) -> None:
    for flag in ("rtl", "connect", "waveform", "write_rtl"):
        if getattr(arguments, flag) == "":
            arguments.misuse(f"--{flag.replace('_', '-')} cannot be empty")
    if bool(arguments.files) == bool(arguments.serve or arguments.write_rtl):
        arguments.misuse("give either files, --serve or --write-rtl")
    if arguments.connect and (arguments.waveform or not arguments.files):
        arguments.misuse("--connect starts no simulator, so it takes no --waveform, --serve or --write-rtl")
    if arguments.write_rtl and (arguments.waveform or arguments.rtl):
        arguments.misuse("--write-rtl starts no simulator, so it takes no --waveform or --rtl")
    if arguments.waveform and Path(arguments.waveform).suffix.lower() != ".vcd":
        arguments.misuse("a waveform's name must end in .vcd")
    if len(arguments.threads or ()) > 3:
        arguments.misuse("--threads takes one to three counts")


def _compile(path: str, arguments: argparse.Namespace) -> Module:
    """What does not fit the fabric is refused before any simulator is built."""
    job = job_for(path, arguments, opt=arguments.opt)
    job._replace(options=replace(job.options, backend="fabric")).build(show).whole("pick one with --entry NAME")
    with warnings.catch_warnings(action="ignore", category=KernelWarning):
        return build_module(job, cached=True)


def _epoch(
    session: Session, path: str, module: Module, inputs: Inputs, arguments: argparse.Namespace
) -> Iterator[bool]:
    epoch = session.load(module)
    for name, kernel in module.items():
        threads = arguments.threads or inputs.size
        with warnings.catch_warnings(record=True) as caught:
            try:
                verdict = session.compare(
                    name, *inputs.of(kernel), threads=threads, core=arguments.core, policy=Policy.exact()
                )
            except SessionError as error:
                advice = "--timeout allows more time, and --size makes less work"
                raise CompileError(str(error), path, *[advice] * isinstance(error.__cause__, TimeoutError)) from None
        for each in caught:
            print(each.message, file=sys.stderr)
        head, *details = str(verdict).splitlines()
        cycles = next(each.device_ns for each in session.timings() if (each.epoch, each.kernel) == (epoch, name))
        print(f"epoch {epoch}: {head}, {cycles:,} cycles", *details, sep="\n", flush=True)
        yield verdict.passed


@contextmanager
def _terminable() -> Iterator[None]:
    """Make SIGTERM clean up as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
