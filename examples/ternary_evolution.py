"""Evolves networks whose weights are -1, 0 or 1 to tell which way the stripes of a noisy 8 x 8 image run.

Each stack mutates one parent and scores the children, which stay packed in 2 bits a weight, and mails the scores. The
best children become the parents. The last generation is scored again in f32 on one loom, by the same plain loops.
Stacks share the device's one queue, so they take turns: any time that is gained comes from the packing.
"""

import sys
import time
import timeit

import numpy as np
from common import command_line, new_figure, run, save

import loomc
from loomc import Array, f32, i32, u32
from loomc.runtime import Pool

STACKS, PIXELS, HIDDEN, CLASSES = 4, 64, 16, 4
WEIGHTS = HIDDEN * (PIXELS + CLASSES)
WORDS = WEIGHTS // 16


def scramble(x):
    x = (x ^ x >> 16) * 0x7FEB352D
    x = (x ^ x >> 15) * 0x846CA68B
    return x ^ x >> 16


@loomc.jit(workgroup=WORDS)
def mutate(registers: Array[u32], globals: Array[u32], generation: u32):
    """A child is its parent, in the registers, with a few weights drawn again. The first is the parent itself."""
    i, word = loomc.global_id().x, registers[loomc.local_index()]
    chance = scramble(scramble(generation) + u32(i))
    if i >= WORDS and chance % 4 == 0:
        weights = loomc.unpack16x2ternary(word)
        weights[(chance >> 2) % 16] = i32(chance >> 6) % 3 - 1
        word = loomc.pack16x2ternary(weights)
    globals[i] = word


def packed_outputs(words, network, image):
    """The first layer counts bits, and the second adds, subtracts or skips."""
    outputs = loomc.vec4i(0)
    for unit in range(HIDDEN):
        total = 0
        for k in range(4):
            total += loomc.dot16_ternary_packed(words[network * WORDS + unit * 4 + k], image[k])
        for kind in range(CLASSES):
            code = words[network * WORDS + HIDDEN * 4 + kind] >> 2 * u32(unit) & 3
            outputs[kind] += abs(total) if code == 1 else -abs(total) if code == 3 else 0
    return outputs


def float_outputs(weights, network, image):
    outputs = loomc.vec4f(0)
    for unit in range(HIDDEN):
        total = 0.0
        for k in range(PIXELS):
            total += weights[network * WEIGHTS + unit * PIXELS + k] * image[k]
        for kind in range(CLASSES):
            outputs[kind] += weights[network * WEIGHTS + (PIXELS + kind) * HIDDEN + unit] * abs(total)
    return loomc.vec4i(outputs)


def scorer(outputs_of, number, size):
    @loomc.jit(workgroup=128)
    def score(globals: Array[number], heap: Array[number], metrics: Array[i32], images: int):
        """A workgroup to a network. Each image adds 0 to 48, by how far its class is ahead of the next best."""
        total = loomc.shared(i32, 1)
        image = loomc.local(number, size)
        for i in range(loomc.local_index(), images, 128):
            for k in range(size):
                image[k] = heap[i * size + k]
            outputs = outputs_of(globals, loomc.workgroup_id().x, image)
            right, outputs[i % CLASSES] = outputs[i % CLASSES], -9999
            loomc.atomic_add(total[0], loomc.clamp(right - max(outputs.x, outputs.y, outputs.z, outputs.w) + 32, 0, 48))
        loomc.barrier()
        if loomc.local_index() == 0:
            metrics[loomc.workgroup_id().x] = total[0]

    return score


score_packed, score_floats = scorer(packed_outputs, u32, 4), scorer(float_outputs, f32, PIXELS)


def stripes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Image i is of class i % 4. Stripes lie at any offset, so no weighted sum of the pixels tells the class."""
    row, column = np.divmod(np.arange(PIXELS), 8)
    along = np.tile([row, column, row + column, row - column], (count // CLASSES, 1)) + rng.integers(0, 4, (count, 1))
    return np.where(rng.random(along.shape) < 0.4, rng.integers(-1, 2, along.shape), np.where(along % 4 < 2, 1, -1))


def accuracy(weights: np.ndarray, images: np.ndarray) -> float:
    hidden = abs(images @ weights[: HIDDEN * PIXELS].reshape(HIDDEN, PIXELS).T)
    outputs = hidden @ weights[HIDDEN * PIXELS :].reshape(CLASSES, HIDDEN).T
    return np.mean(outputs.argmax(axis=1) == np.arange(len(images)) % CLASSES)


def evolve(pool: Pool, children: int, count: int, generations: int) -> list[float]:
    """The best network's accuracy on new images, generation by generation."""
    rng = np.random.default_rng(1)
    images, unseen = stripes(count, rng), stripes(2000, rng)
    box, judge = pool.mailbox(slot_size=children, slots=STACKS), pool.boot(globals_size=STACKS * children)
    # Priorities put the stacks' mail in order.
    stacks, scoring, champions = [pool.stack(priority=-each) for each in range(STACKS)], [], []
    for stack in stacks:
        loom = stack.boot(children // 8, reg_size=WORDS, globals_size=children * WORDS, precision="ternary")
        loom.set_heap(images)
        loom.register(0, 0)[:] = rng.integers(-1, 2, WEIGHTS)
        stack.send_to(box, loom.metrics)
        loom.dispatch(score_packed, count, groups=children)
        scoring.append(loom.build())

    def packed_scores() -> np.ndarray:
        for stack, program in zip(stacks, scoring, strict=True):
            stack.submit(program)
        for at, stack in enumerate(stacks):
            stack.wait()
            box.receive(judge.globals[at * children : (at + 1) * children])
        return judge.globals.bits.numpy()

    start = time.perf_counter()
    for generation in range(generations):
        for at, stack in enumerate(stacks):
            stack.main.dispatch(mutate, generation * STACKS + at, groups=children)
            stack.main.build().launch()
        scores = packed_scores()
        for stack, best in zip(stacks, np.argsort(scores, kind="stable")[::-1], strict=False):
            home, child = divmod(best, children)
            stack.main.register(0, 0)[:] = stacks[home].main.globals[child * WORDS : (child + 1) * WORDS]
        champions.append(stacks[0].main.register(0, 0).numpy())
    seconds = time.perf_counter() - start
    print(f"{generations} generations of {len(scores):,} networks on {count:,} images: {seconds:.2f} s")

    plain = pool.boot(len(scores) // 8, globals_size=len(scores) * WEIGHTS)
    plain.globals[:] = np.concatenate([each.main.globals.numpy() for each in stacks])
    plain.set_heap(images)
    plain.dispatch(score_floats, count, groups=len(scores))
    program = plain.build()

    def float_scores() -> np.ndarray:
        program.launch()
        return plain.metrics.bits.numpy()

    if wrong := (float_scores() != scores).sum():
        sys.exit(f"error: {wrong} of {len(scores)} networks score otherwise in f32")
    print(f"scoring the last on {loomc.device().name}, with the same scores both ways:")
    for name, work, words in ("ternary on stacks", packed_scores, WORDS), ("f32 on one loom", float_scores, WEIGHTS):
        seconds = min(timeit.repeat(work, number=1, repeat=3))
        print(f"  {name:<20}{1e3 * seconds:9.2f} ms{4 * words * len(scores):>13,} bytes of weights")
    return [accuracy(each, unseen) for each in champions]


def main() -> None:
    small = "32 networks, not 4,096 on a GPU or 128 on a CPU"
    options = command_line(__doc__, small=small, picture="ternary_evolution.png").parse_args()
    usual = (1024, 2048, 200) if loomc.device().is_gpu else (32, 512, 100)
    with Pool(loomc.device()) as pool:
        curve = evolve(pool, *((8, 128, 30) if options.small else usual))
    print(f"right on new images: {curve[0]:.1%} at first and {curve[-1]:.1%} at last, where chance is 25%")
    if curve[-1] < 0.4:
        sys.exit("error: the networks have not learnt the task")
    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.plot(100 * np.array(curve), label="The best network")
    axes.axhline(100 / CLASSES, color="gray", linestyle=":", label="Chance")
    axes.set(xlabel="Generation", ylabel="Right on new images, %", ylim=(0, 102))
    axes.legend(loc="lower right")
    save(figure, options.output)


if __name__ == "__main__":
    run(main)
