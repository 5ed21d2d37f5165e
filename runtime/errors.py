"""What the runtime raises when it cannot do as asked. A malformed call raises ValueError or TypeError instead."""

FORKED = (
    "a device does not survive fork, and a child cannot open one once its parent has: "
    "start the child with multiprocessing's 'spawn' method, or fork before the first use of a device"
)


class DeviceError(RuntimeError):
    """The device lacks a feature, a limit is exceeded, or the driver reports a failure."""


class DeviceUnavailable(DeviceError):
    """There is no such device here, or its driver or Python package is missing."""


class OutOfMemory(DeviceError):
    """An allocation failed. The device stays usable."""


class DeviceLost(DeviceError):
    """The device failed for good, and the contents of its buffers with it. Open a new one."""


class LoomError(RuntimeError):
    """A loom, program, mailbox or stack cannot do this as it stands: it is closed, parked, failed or deadlocked."""


class OverBudget(LoomError):
    """The cap on looms or a memory budget would be exceeded. Nothing was changed."""
