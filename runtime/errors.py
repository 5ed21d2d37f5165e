"""What a device raises when it cannot do as asked. A malformed call raises ValueError instead."""


class DeviceError(RuntimeError):
    """The device lacks a feature, a limit is exceeded, or the driver reports a failure."""


class DeviceUnavailable(DeviceError):
    """There is no such device here, or its driver or Python package is missing."""


class OutOfMemory(DeviceError):
    """An allocation failed. The device stays usable."""


class DeviceLost(DeviceError):
    """The device failed for good, and the contents of its buffers with it. Open a new one."""
