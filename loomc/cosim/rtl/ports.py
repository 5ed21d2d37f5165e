"""The design's ESI ports: regions of MMIO, and the two ways for a payload to travel."""

from __future__ import annotations

from typing import NamedTuple

from pycde import AppID, esi
from pycde.constructs import Wire
from pycde.types import Bits, Channel, UInt

from loomc.cosim.rtl.logic import Signal, add, constant, join
from loomc.support import cosim_ports


class Region:
    """An MMIO region, which answers each access in the same cycle with what is assigned to `answer`."""

    def __init__(self, name: str, nbytes: int) -> None:
        self.answer, answers = Wire(Bits(64)), Wire(Channel(Bits(64)))
        commands = esi.MMIO.read_write(AppID(name), options={"size": nbytes}).unpack(data=answers)["cmd"]
        happens, command = commands.snoop_xact()
        answers.assign(commands.transform(lambda _: self.answer))
        self.offset, self.word, self.is_written = command.offset.as_bits(), command.data, happens & command.write


class Transfers(NamedTuple):
    """What happens in a cycle. Words arrive in order, and any number may be on their way."""

    #: The word at the index has been asked for, or sent.
    advances: Signal
    #: `word` has arrived from the host.
    arrives: Signal
    word: Signal
    #: The host has one more of the words that were sent.
    delivered: Signal


def through_host_memory(base: Signal, index: Signal, reads: Signal, writes: Signal, word: Signal) -> Transfers:
    address, tag = add(base, join(index, constant(2, 0))).as_uint(), UInt(8)(0)
    request_type = esi.HostMem.ReadReqType
    requests, can_read = Channel(request_type).wrap(request_type({"address": address, "tag": tag}), reads)
    response, arrives = esi.HostMem.read(AppID(cosim_ports.MEMORY_READ), requests, Bits(32)).unwrap(constant(1, 1))
    stores, can_write = esi.HostMem.wrap_write_req(address, word, tag, writes)
    _, delivered = esi.HostMem.write(AppID(cosim_ports.MEMORY_WRITE), stores).unwrap(constant(1, 1))
    return Transfers((reads & can_read) | (writes & can_write), arrives, response.data, delivered)


def through_channels(loading: Signal, writes: Signal, word: Signal) -> Transfers:
    given, arrives = esi.ChannelService.from_host(AppID(cosim_ports.INPUT), Bits(32)).unwrap(loading)
    output, can_send = Channel(Bits(32)).wrap(word, writes)
    esi.ChannelService.to_host(AppID(cosim_ports.OUTPUT), output)
    return Transfers(writes & can_send, arrives & loading, given, writes & can_send)
