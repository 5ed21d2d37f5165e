"""`threads=n` runs n invocations of a kernel that has no use for whole workgroups."""

import numpy as np

import loomc


@loomc.jit
def count(total: loomc.Array[loomc.u32]):
    loomc.atomic_add(total[0], 1)


total = np.zeros(1, np.uint32)
count(total, threads=1000)
assert total[0] == 1000, total
