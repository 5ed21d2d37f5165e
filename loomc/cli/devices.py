"""`loomc devices`: list what kernels can run on."""

from __future__ import annotations

import argparse

from loomc.runtime.devices import list_devices


def parser() -> argparse.ArgumentParser:
    description = "List the devices, the default first. The first column is for loomc.device() and LOOMC_DEVICE."
    return argparse.ArgumentParser(prog="loomc devices", description=description)


def run(arguments: argparse.Namespace) -> int:
    for each in sorted(list_devices(), key=lambda each: (each.kind == "wgpu", not each.is_gpu)):
        name = f"{each.kind}:{each.number}" if each.number else each.kind
        print(f"{name:<11}{'GPU' if each.is_gpu else 'CPU'}  {each.name}, {each.driver}")
    print("reference  CPU  NumPy reference")
    return 0
