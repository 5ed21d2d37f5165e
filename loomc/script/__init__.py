"""What `loomc run` adds to the .flow interpreter: files, devices and the builtins that use them.

A table of builtins is a module that `program.TABLES` names. It has one function, which is called once a run:

    def builtins(host: Host) -> dict[str, Builtin]

It must be quick, and must not open the device: `host.device` does that on first use.

Arguments
    A builtin is a function of positional parameters. Its signature is its arity, which the interpreter checks, so
    use defaults or `*args` for several forms. An argument may be any value. Check it with the functions of
    `loomc.frontends.flow.values`: `number`, `whole` (it truncates), `expect(value, str)` and `array`.
Results
    A float that f32 holds exactly (see `values.f32`), an int, a str, a list, a dict with str keys, or None for
    `none`. Never a bool or a NumPy scalar. Truth is 1.0 or 0.0, and a builtin without a result gives 0.0.
Arrays
    An array is a list, or an `arrays.GpuArray` that stays on the device. `arrays.to_numpy(value)` gives either as
    float32, and `arrays.from_numpy(data)` gives a list. Both keep every bit, so a u32 survives in a float's place.
    `arrays.to_device(host.device, value)` gives a `DeviceArray`, without a copy if the array is one already.
Handles
    `host.handles.add(thing)` gives a number above 0 that is never used again. `get(handle, Type, "loom")` and
    `remove(handle, Type, "loom")` refuse one that is stale or of another type.
The device
    `host.device` is the `loomc.Device`, and `host.backend` is the `runtime.device.Device` under it.
Kernels
    `host.kernels.load(value)` takes a path, a `kernel fn`, or an array of SPIR-V bytes, and needs no permission.
    It is cached. The result has `kernel`, and `pack(numbers)`, which gives the push constants.
Files
    Pass every other path through `host.permissions.to_read(value)` or `to_write(value)`, and write with
    `host.write(value, data)`, which checks the permission and replaces the file in one step.
Errors
    Raise `values.Fault(message)`. The interpreter adds the line and the call stack, and `try` catches it. The same
    goes for `DeviceError`, `OSError`, `ValueError` and `MemoryError`. `host.warn(message)` gives a warning at the
    running call, once for each place. Let `KeyboardInterrupt` pass.
Clean-up
    `host.at_exit(function)` calls it however the program ends, the latest first, while the device is still open.
"""
