"""Each fault of a simulator, a design or a request gives its category of error, and nothing hangs."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import loomc
from loomc.cosim import Simulator
from loomc.runtime import Session, SessionError
from loomc.runtime.sessions.cosim import link
from loomc.runtime.sessions.cosim.backend import CosimBackend
from loomc.runtime.sessions.cosim.manifest import uses_host_memory
from loomc.support.cosim_ports import Register
from tests.conftest import ROOT

SPIN = "kernel fn spin(mut n: [u32])\n  while n[0] != 0\n    n[1] = n[1] + 1\n  end\nend"
PROBE = """
module Probe;
  logic [7:0] rom[1];
  initial begin $readmemh("rom.hex", rom); #1 $display("the ROM holds %0d", rom[0]); end
endmodule
bind ESI_Cosim_Top Probe probe();
"""
STRANGER = """
from esiaccel.bsp import get_bsp
from pycde import AppID, Clock, Module, Reset, System, esi, generator
from pycde.types import Bits

class Echo(Module):
    clk = Clock()
    rst = Reset()

    @generator
    def build(ports):
        esi.ChannelService.to_host(AppID("pong"), esi.ChannelService.from_host(AppID("ping"), Bits(32)))

system = System(get_bsp("cosim")(Echo), output_directory=".")
system.compile()
system.package()
"""


@contextmanager
def refused(category, text, fatal):
    with pytest.raises(SessionError, match=text) as caught:
        yield caught
    assert (caught.value.category, caught.value.fatal) == (category, fatal)


def children():
    return {pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()}


def spinning(session):
    session.load(loomc.compile(SPIN, "flow"))
    future = session.invoke_async("spin", np.ones(2, np.uint32), threads=1)
    while not future.running():
        time.sleep(0.01)
    time.sleep(0.1)
    return future


def works(address):
    with Session(address, timeout=60) as session:
        session.load(loomc.load(ROOT / "examples" / "saxpy.flow"))
        return session.invoke("saxpy", *np.ones((2, 1), np.float32), 2.0, threads=1)["y"] == 3


@pytest.mark.parametrize("stopped_first", [False, True])
def test_a_simulator_that_is_killed_is_a_transport_error_even_without_a_timeout(simulator, stopped_first):
    with Session(simulator.address) as session:
        future = spinning(session)
        if stopped_first:
            os.kill(simulator.pid, signal.SIGSTOP)
            time.sleep(0.1)
        os.kill(simulator.pid, signal.SIGKILL)
        with refused("transport", "invocation 0", True):
            future.result(20)
        assert session.state == "failed"


@pytest.mark.parametrize("has_timeout", [True, False])
def test_a_simulator_that_is_stopped_times_out_and_serves_a_new_session_once_it_goes_on(
    simulator, has_timeout, monkeypatch
):
    before = children()
    with Session(simulator.address) as session:
        session.timeout = 3 if has_timeout else None
        future = spinning(session)
        os.kill(simulator.pid, signal.SIGSTOP)
        with monkeypatch.context() as patch, refused("device", "answer|timeout", True):
            patch.setattr(link, "PATIENCE_SECONDS", 1)
            future.result(20)
    os.kill(simulator.pid, signal.SIGCONT)
    # ESI's server turns a client away until it has seen that the last one has left.
    time.sleep(2)
    assert works(simulator.address)
    assert children() == before


def test_a_second_session_and_a_pause_leave_the_first_working(simulator, session):
    session.load(loomc.load(ROOT / "examples" / "saxpy.flow"))
    with refused("transport", "another session", True):
        Session(simulator.address.replace("127.0.0.1", "localhost"), timeout=60)
    os.kill(simulator.pid, signal.SIGSTOP)
    future = session.invoke_async("saxpy", *np.ones((2, 1), np.float32), 2.0, threads=1)
    time.sleep(1.2)
    os.kill(simulator.pid, signal.SIGCONT)
    assert future.result()["y"] == 3


def test_closing_a_session_cuts_an_endless_kernel_short(simulator):
    session = Session(simulator.address)
    future = spinning(session)
    session.close(cancel=True)
    assert future.exception(20).category == "session"
    assert works(simulator.address)


def test_what_is_too_large_or_wrong_for_the_design_leaves_the_session_usable(session):
    module = loomc.load(ROOT / "examples" / "saxpy.flow")
    with refused("device", "8193 words, and the backend holds 8192", False):
        session.load(bytes(4 * 8193), module.reflection)
    illegal = module.emit("fabric")[:16] + bytes(8)
    for code, binary in enumerate([module.spirv, illegal], 1):
        session.load(binary, module.reflection)
        with refused("device", "the configuration", False) as caught:
            session.invoke("saxpy", bytes(4), bytes(4), bytes(4), groups=1)
        assert caught.value.code == code
    session.load(loomc.compile("kernel fn wild(mut n: [u32])\n  n[n[0]] = 1\nend", "flow", unchecked=True))
    with refused("device", "not its own", False) as caught:
        session.invoke("wild", np.full(1, 1000, np.uint32), threads=1)
    assert caught.value.code == 3
    with refused("device", "the design holds 1,048,576", False):
        session.invoke("wild", np.zeros(1 << 20, np.uint32), threads=1)
    with refused("device", "at most 2,147,483,648 invocations", False):
        session.invoke("wild", np.zeros(1, np.uint32), groups=(1 << 16, 1 << 16))
    assert session.invoke("wild", np.zeros(1, np.uint32), threads=1)["n"] == 1


@pytest.mark.parametrize(
    ("has_memory", "register", "shift", "text"),
    [
        (True, Register.OUTPUTS, 1, "returned 0 words, and the outputs have 1"),
        (True, Register.LENGTH, 1, "outside the payload"),
        (True, Register.ADDRESS, -8, "at 0xfffffff8, outside the payload"),
        (False, Register.OUTPUTS, 1, "returned 0 words, and the outputs have 1"),
        (False, Register.OUTPUTS, -2, "returned [23] words, and the outputs have 1"),
    ],
)
def test_a_design_that_moves_the_wrong_words_is_caught(has_memory, register, shift, text, request, monkeypatch):
    """The fabric misbehaves because it is told a wrong setting."""
    write = CosimBackend._write
    monkeypatch.setattr(
        CosimBackend,
        "_write",
        lambda self, words: write(self, {k: v + shift * (k is register) for k, v in words.items()}),
    )
    rtl = None if has_memory else request.getfixturevalue("faulty_rtl")
    with Simulator(rtl) as simulator, refused("device", text, True):
        works(simulator.address)


def test_a_design_with_other_ports_is_refused_and_what_it_prints_is_shown(tmp_path, capsys):
    subprocess.run([sys.executable, "-c", STRANGER], cwd=tmp_path, check=True)
    (tmp_path / "hw" / "rom.hex").write_text("2a\n")
    (tmp_path / "hw" / "my probe.sv").write_text(PROBE)
    with Simulator(tmp_path / "hw") as simulator, refused("discovery", "no mmio port 'control'.* ping, pong", False):
        Session(simulator.address, timeout=60)
    assert capsys.readouterr().err == "the ROM holds 42\n"


def manifest(version=1, control="mmio.read_write", width=32):
    ports = {"control": control, "configuration": "mmio.read_write"}
    ports |= {"input": "channel.from_host", "output": "channel.to_host"}
    requests = {name: dict(zip(("serviceName", "port"), each.split("."), strict=True)) for name, each in ports.items()}
    clients = [
        {"appID": {"name": k}, "typeID": f"!esi.channel<i{width}>", "servicePort": v} for k, v in requests.items()
    ]
    services = [{"symbol": each, "serviceName": f"esi.service.std.{each}"} for each in ("mmio", "channel")]
    return {"apiVersion": version, "serviceDeclarations": services, "design": {"clientPorts": clients}}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"version": 2}, "version 2"),
        ({"control": "mmio.read"}, "'control' is not the `read_write`"),
        ({"control": "channel.to_host"}, "of the mmio service"),
        ({"width": 64}, "must carry 32-bit words"),
    ],
)
def test_a_manifest_is_checked(change, text):
    assert not uses_host_memory(manifest())
    with pytest.raises((loomc.runtime.DeviceUnavailable, TypeError), match=text):
        uses_host_memory(manifest(**change))


def test_each_form_of_address_connects(simulator, tmp_path, monkeypatch):
    port = simulator.address.rpartition(":")[2]
    (tmp_path / "a:b").mkdir()
    (announcement := tmp_path / "a:b" / "cosim.cfg").write_text(f"\ufeffport: {port}\r\n")
    monkeypatch.setenv("ESI_COSIM_PORT", port)
    monkeypatch.delenv("ESI_COSIM_HOST", raising=False)
    assert all(works(f"cosim:{each}") for each in (f"localhost:{port}", announcement, "env"))


@pytest.mark.parametrize("address", ["cosim", "cosim:env", "cosim:host", "cosim:localhost:65536", "cosim:no/cosim.cfg"])
def test_an_address_that_names_no_simulator_is_refused(address, monkeypatch):
    monkeypatch.delenv("ESI_COSIM_PORT", raising=False)
    with refused("discovery", "address|ESI_COSIM_PORT|cannot read", False):
        Session(address)


def test_a_closed_port_is_a_transport_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with refused("transport", "127.0.0.1", True):
            Session(f"cosim:127.0.0.1:{reserved.getsockname()[1]}")
