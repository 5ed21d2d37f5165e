"""Checks that a design's manifest has the ports of `docs/reference/cosim-ports.md`."""

from __future__ import annotations

from loomc.runtime.errors import DeviceUnavailable
from loomc.runtime.sessions.configuration import Json
from loomc.support.cosim_ports import CONFIGURATION, CONTROL, INPUT, MEMORY_READ, MEMORY_WRITE, OUTPUT

_VERSION = 1
#: Each port's standard service, and the port of that service which it must ask for.
_SERVICES = {
    CONTROL: ("mmio", "read_write"),
    CONFIGURATION: ("mmio", "read_write"),
    MEMORY_READ: ("hostmem", "read"),
    MEMORY_WRITE: ("hostmem", "write"),
    INPUT: ("channel", "from_host"),
    OUTPUT: ("channel", "to_host"),
}


def uses_host_memory(manifest: Json) -> bool:
    """Whether payloads go through host memory. A design that they cannot reach at all is refused."""
    if (version := manifest.get("apiVersion")) != _VERSION:
        raise DeviceUnavailable(f"the design's manifest has version {version}, and loomc reads version {_VERSION}")
    services = {each["symbol"]: each.get("serviceName", "") for each in manifest.get("serviceDeclarations", ())}
    ports = {each["appID"]["name"]: each for each in manifest.get("design", {}).get("clientPorts", ())}
    has_memory = MEMORY_READ in ports and MEMORY_WRITE in ports
    for name in (CONTROL, CONFIGURATION, *((MEMORY_READ, MEMORY_WRITE) if has_memory else (INPUT, OUTPUT))):
        service, kind = _SERVICES[name]
        if name not in ports:
            found = ", ".join(each for each in ports if not each.startswith("__")) or "none"
            raise DeviceUnavailable(f"the design's manifest has no {service} port '{name}'; its ports are {found}")
        asked = ports[name].get("servicePort", {})
        # A burst's port is `read_list`.
        if services.get(asked.get("serviceName")) != f"esi.service.std.{service}" or not asked["port"].startswith(kind):
            raise DeviceUnavailable(f"the design's port '{name}' is not the `{kind}` of the {service} service")
        if service == "channel" and not any(f"channel<{sign}i32>" in ports[name]["typeID"] for sign in ("", "u", "s")):
            raise TypeError(f"the design's port '{name}' must carry 32-bit words, and is {ports[name]['typeID']}")
    return has_memory
