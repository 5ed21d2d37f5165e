"""`loomc devices`: list what kernels can run on."""

from __future__ import annotations

import argparse

from loomc.runtime.devices import list_devices


def parser() -> argparse.ArgumentParser:
    description = "List the devices, the default first. The first column is for loomc.device() and LOOMC_DEVICE."
    return argparse.ArgumentParser(prog="loomc devices", description=description)


def run(arguments: argparse.Namespace) -> int:
    rows = [
        (
            f"{each.kind}:{each.number}" if each.number else each.kind,
            "GPU" if each.is_gpu else "CPU",
            f"{each.name}, {each.driver}",
        )
        for each in sorted(list_devices(), key=lambda each: (each.kind == "wgpu", not each.is_gpu))
    ]
    for name, processor, details in (*rows, ("reference", "CPU", "NumPy reference")):
        print(f"{name:<11}{processor}  {details}")
    return 0
