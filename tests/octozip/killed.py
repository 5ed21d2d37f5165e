"""A simulation that is killed again and again in the middle of a save: `python -m tests.octozip.killed FILE DEVICE`.

Each life resumes, takes a step, and gets SIGKILL one line further into the save than the last. It prints the step from
which it began. This process only forks them, which spares each the imports.
"""

import itertools
import os
import signal
import sys

import numpy as np

import loomc
from loomc.lib import octozip
from loomc.runtime import Pool
from tests.looms.conftest import SOURCE

#: Several blocks that no codec can shrink, so that they reach the file before the save ends.
START = np.random.default_rng(1).integers(0, 1 << 32, 5000, np.uint32)
FACTOR = 1664525
SAVING = {"replacing", "write", "write_directory"}


def kill_at(moment):
    seen = set()

    def trace(frame, event, _):
        seen.add((frame.f_code, frame.f_lineno))
        if len(seen) > moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(lambda frame, *_: trace if frame.f_code.co_name in SAVING else None)


def live(path, kind, kernel, moment):
    loom = Pool(loomc.device(kind)).boot(globals_size=len(START), precision="u32")
    loom.globals[:] = START
    state = {"loom": loom, "step": 0}
    if os.path.exists(path):
        state = octozip.resume(path, state)
    print(state["step"], flush=True)
    state["step"] += 1
    loom.dispatch(kernel, FACTOR, state["step"], threads=len(START))
    loom.build().launch()
    if moment is not None:
        kill_at(moment)
    octozip.checkpoint(path, state)


def main(path, kind):
    kernel = loomc.compile(SOURCE, lang="flow")["step"]
    for moment in itertools.chain([None], itertools.count()):
        if not (child := os.fork()):
            live(path, kind, kernel, moment)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL and (status or moment is not None):
            return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
