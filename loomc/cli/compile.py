"""`loomc FILE`: compile."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from loomc import __version__, backends
from loomc.cli.arguments import add_assume_flag, add_source_flags, job_for, options_from
from loomc.cli.console import show
from loomc.cli.outputs import check_outputs, write_output
from loomc.driver import plugins
from loomc.driver.artifacts import Artifact
from loomc.driver.job import Job
from loomc.driver.options import F64_MODES, FP_MODES, LEVELS
from loomc.support.diagnostics import CompileError
from loomc.support.targets import TARGETS

#: The back end of each format.
FORMATS = {"spv": "spirv", "spvasm": "spirv", "mlir": "spirv", "ptx": "ptx", "wgsl": "wgsl", "json": "spirv"}
FORMATS |= {"cubin": "sass", "sass": "sass", "fabric": "fabric"}
_EMIT = f"what to write: {', '.join(FORMATS)}, or a plug-in's back end "
_EMIT += "(default: by OUT's suffix, else spv; for FILE.py without OUT, mlir)"

_OTHERS = """other commands:
  loomc check FILE...   report errors and warnings, and write nothing
  loomc run FILE.flow   run a program, and launch its kernels
  loomc cosim FILE...   run kernels on simulated hardware, and check the results
  loomc chat MODEL      talk to a language model
  loomc zip FILE        compress a file; `loomc unzip` gives it back
  loomc devices         list the devices that kernels can run on"""


def _format(name: str) -> str:
    if name not in FORMATS:
        plugins.load()
        if name not in backends.ADDED:
            choices = ", ".join([*FORMATS, *backends.ADDED])
            raise argparse.ArgumentTypeError(f"invalid choice: '{name}' (choose from {choices})")
    return name


class _Store(argparse.Action):
    """Notes which flags are given, since only those overrule the options of a Python kernel's decorator."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: object, flag: object = None) -> None:
        setattr(namespace, self.dest, values)
        namespace.given = {*namespace.given, self.dest}


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="loomc",
        description="Compile a .flow, WGSL, SPIR-V or Python file to SPIR-V, PTX or WGSL.",
        epilog=_OTHERS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    made.register("action", None, _Store)
    made.set_defaults(given=())
    add = made.add_argument
    add("file", metavar="FILE")
    add("-o", dest="output", metavar="OUT", help="a file, - for standard output, or DIR/ for a file a kernel")
    add("-O", dest="opt", type=int, choices=LEVELS, default=2, help="how much to optimise (default: 2)")
    add("--emit", type=_format, metavar="FORMAT", help=_EMIT)
    add("--target", choices=TARGETS, metavar="T", help=f"tune for one of {', '.join(TARGETS)} (default: generic)")
    add("--fp", choices=FP_MODES, default="contract", help="what may change float results (default: contract)")
    add("--f64", choices=F64_MODES, default="native", help="df64 computes f64 on pairs of f32 (default: native)")
    add("--unchecked", action="store_true", help="leave out bounds checks")
    add_assume_flag(made)
    add_source_flags(made)
    add("--validate", action="store_true", help="check the output with spirv-val, or PTX with ptxas")
    add("--stats", action="store_true", help="say what each pass did or declined, and how long it took")
    add("--no-cache", action="store_true", help="neither read nor write the cache of builds")
    add("--version", action="version", version=f"loomc {__version__}")
    return made


def _jobs(arguments: argparse.Namespace, backend: str) -> dict[str, Job]:
    """A file is one job, but a Python file has one for each kernel."""
    options = {name: getattr(arguments, name) for name in ("opt", "target", "fp", "f64", "unchecked")}
    options |= {"assume": dict(sorted(dict(arguments.assume).items())), "backend": backend}
    if not _is_python(arguments.file):
        return {"": job_for(arguments.file, arguments, **options)}
    from loomc.cli.python_kernels import jobs_in

    if arguments.include:
        raise CompileError("a Python file imports what it needs, so --include cannot apply", arguments.file)
    chosen = options_from(arguments, entry=arguments.entry, **options)
    given = {*arguments.given, "backend", "defines", "entry", *(x for x in ("unchecked", "assume") if options[x])}
    flags = {name: value for name, value in vars(chosen).items() if name in given}
    return jobs_in(arguments.file, flags, not arguments.no_cache)


def _is_python(path: str) -> bool:
    return path.lower().endswith(".py")


def run(arguments: argparse.Namespace) -> int:
    output: str | None = arguments.output
    suffix, usual = Path(output or "").suffix.removeprefix("."), "spv"
    if _is_python(arguments.file) and output in (None, "-"):
        usual = "mlir"
    form = arguments.emit or (suffix if suffix in FORMATS else usual)
    jobs = _jobs(arguments, FORMATS.get(form, form))
    output = output or (f"{Path(arguments.file).stem}.{form}" if form in ("spv", "cubin", "fabric") else "-")
    separate = output.endswith(("/", os.sep)) or os.path.isdir(output)
    if form == "mlir":
        if separate:
            raise CompileError("the IR is one module, so it needs a file and not a folder", output)
        outputs = {output: "// -----\n".join([job.ir_text(show) for job in jobs.values()]).encode()}
    else:
        build, *others = [job.build(show, cached=not arguments.no_cache) for job in jobs.values()]
        if others:
            kernels = {name: each.whole("") for name, each in zip(jobs, (build, *others), strict=True)}
            build = build._replace(kernels=kernels, combined=None)
        if separate:
            artifacts = {os.path.join(output, f"{name}.{form}"): each for name, each in build.kernels.items()}
        else:
            artifacts = {output: build.whole("pick one with --entry NAME, or write them all with -o DIR/")}
        outputs = {path: _render(each, form, arguments.validate) for path, each in artifacts.items()}
    check_outputs(outputs, next(iter(jobs.values())), form == "wgsl")
    if separate:
        try:
            os.makedirs(output, exist_ok=True)
        except OSError as error:
            raise CompileError(f"cannot make the folder: {error.strerror}", output) from None
    for path, content in outputs.items():
        write_output(path, content)
    for name, job in jobs.items() if arguments.stats else ():
        print(f"kernel {name}:\n" * bool(name) + _statistics(job), file=sys.stderr)
    return 0


def _statistics(job: Job) -> str:
    """From a compilation of its own, since the output may have come from the cache."""
    from loomc.driver.statistics import Statistics

    with job.compiling(lambda warning: None) as compilation:
        statistics = compilation.statistics = Statistics(compilation.options.machine)
        return statistics.render(compilation.legalized())


def _render(artifact: Artifact, form: str, validate: bool) -> bytes:
    if validate:
        backends.find(FORMATS.get(form, form)).validate(artifact.code)
    if form == "spvasm":
        from loomc.backends import spirv_tools

        return spirv_tools.disassemble(artifact.code).encode()
    if form == "sass":
        from loomc.backends import sass

        return sass.disassemble(artifact.code).encode()
    return (json.dumps(artifact.reflection, indent=2) + "\n").encode() if form == "json" else artifact.code
