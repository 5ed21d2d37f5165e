"""Give naga and Tint what loomc makes of each shader in a folder, if they accept the shader itself.

    python tools/translate_folder.py FOLDER [--routes naga,tint,naga-spirv] [--pipelines] [--every N] [--only PATTERN]

naga comes from the package wgpu, and Tint from wgpudawn. An override without a default is set to 4.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from loomc.driver.job import Job
from loomc.driver.options import Options
from loomc.support.diagnostics import CompileError
from loomc.support.sources import read_source

#: The package of each route, and what loomc is asked for.
ROUTES = {"naga": ("wgpu", "wgsl"), "tint": ("wgpudawn", "wgsl"), "naga-spirv": ("wgpu", "spirv")}
_FEATURES = re.compile(r"shader-(f16|f64|int64.*|float32-atomic)|subgroups?(-barrier)?|immediates")
_WITHOUT_DEFAULT = re.compile(r"^[^/\n]*?\boverride\s+(\w+)\s*:\s*(\w+)\s*;", re.MULTILINE)


@cache
def device_of(package: str) -> Any:
    # Dawn needs no driver to check a shader.
    os.environ["WGPU_BACKEND_TYPE"] = "Null" if package == "wgpudawn" else "Vulkan"
    try:
        adapter = import_module(package).gpu.request_adapter_sync()
    finally:
        del os.environ["WGPU_BACKEND_TYPE"]
    return adapter.request_device_sync(required_features=list(filter(_FEATURES.fullmatch, adapter.features)))


def complaint(package: str, code: str | bytes, entries: Sequence[str] = ()) -> str:
    """Why a translator refuses a module or the pipeline of one of its entry points, or "" if it accepts them."""
    device = device_of(package)
    try:
        module = device.create_shader_module(code=code)
        for entry in entries:
            device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": entry})
    except import_module(package).GPUError as error:
        return str(error)
    return ""


def outcomes(path: Path, routes: list[str], pipelines: bool) -> dict[str, tuple[str, str]]:
    """For each route whose translator accepts the source: "accepted", "refused" or "declined" by loomc, and why."""
    source = read_source(path)

    @cache
    def compiled(backend: str) -> tuple[str | bytes, list[str]]:
        missing = _WITHOUT_DEFAULT.findall(source.text)
        defines = {name: 1 if kind == "bool" else 4 for name, kind in missing}
        options = Options(backend=backend, target="wgpu", defines=defines)
        code, reflection = Job(source, "wgsl", options).build(lambda warning: None, cached=False).whole("")
        entries = [each.get("symbol", each["name"]) for each in reflection["entry_points"] if pipelines]
        return code.decode() if backend == "wgsl" else code, entries

    found = {}
    for route in routes:
        package, backend = ROUTES[route]
        if not complaint(package, source.text):
            try:
                why = complaint(package, *compiled(backend))
                found[route] = "refused" if why else "accepted", why
            except CompileError as error:
                found[route] = "declined", str(error)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--routes", type=lambda text: text.split(","), default=list(ROUTES))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth file")
    parser.add_argument("--only", default="", metavar="PATTERN", help="take only the files whose path matches this")
    parser.add_argument("--pipelines", action="store_true", help="make each pipeline too, which needs its features")
    arguments = parser.parse_args()
    paths = [each for each in sorted(arguments.folder.rglob("*.wgsl")) if re.search(arguments.only, str(each))]
    tally: Counter[tuple[str, str]] = Counter()
    for path in paths[:: max(1, arguments.every)]:
        for route, (outcome, why) in outcomes(path, arguments.routes, arguments.pipelines).items():
            tally[route, outcome] += 1
            if why:
                print(f"{path}: {route}: {outcome}\n{why}\n", flush=True)
    for (route, outcome), count in sorted(tally.items()):
        print(f"{route}: {count} {outcome}")
    return int(
        any(outcome == "refused" or (outcome == "declined" and route != "naga-spirv") for route, outcome in tally)
    )


if __name__ == "__main__":
    sys.exit(main())
