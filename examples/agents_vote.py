"""Language-model agents answer questions, on the pool's threads and a stack each, and vote through a mailbox.

An agent is a model with its own way of putting a question. Its stack turns the model's scores for the choices into
probabilities and mails them, and a judge's stack adds up the mail. A model runs on the device but outside its stack,
and its scores pass through the host. All share the device's one queue: only the host's work runs in parallel, as far
as Python allows, so expect no gain in time.
"""

import time

import numpy as np
from common import check, command_line, need, run

import loomc
from loomc import Array, f32, vec4f
from loomc.runtime import Pool, Stack

need("gguf", "jinja2", "tokenizers")
from loomc.lib import llm  # noqa: E402

WORDINGS = {
    "plain": "{} The answer is",
    "quiz": "Q: {}\nA:",
    "teacher": '"{}" The teacher said it is',
    "child": '"{}" The child shouted:',
}
# The right answer comes first. The choices begin with different letters, so one token tells them apart.
QUESTIONS = [
    ("What do bees make?", "honey milk silk bread"),
    ("Who wrote Hamlet?", "Shakespeare Dickens Homer Milton"),
    ("What is the capital of Australia?", "Canberra Sydney Melbourne Perth"),
    ("Which planet is largest?", "Jupiter Saturn Earth Mars"),
    ("Which gas do plants give off?", "oxygen nitrogen helium methane"),
    ("Which metal is a liquid?", "mercury iron gold copper"),
    ("What do blue and yellow make?", "green purple orange red"),
    ("How many legs has a spider?", "eight six four nine"),
    ("Which ocean is largest?", "Pacific Atlantic Indian Southern"),
    ("What is the language of Brazil?", "Portuguese Spanish French English"),
    ("Which organ makes insulin?", "pancreas liver kidney heart"),
    ("Which month follows March?", "April May February June"),
]


@loomc.jit
def make_ballot(globals: Array[vec4f]):
    i = loomc.global_id().x
    if i < len(globals):
        odds = loomc.exp(globals[i] - max(globals[i].x, globals[i].y, globals[i].z, globals[i].w))
        globals[i] = odds / (odds.x + odds.y + odds.z + odds.w)


@loomc.jit
def count_ballot(registers: Array[f32], globals: Array[f32]):
    i = loomc.global_id().x
    if i < len(globals):
        globals[i] += registers[i]


def ask(model: llm.Model, wording: str, questions: list[tuple[str, str]]) -> np.ndarray:
    """For each question, the model's score for each choice, at the first token where the choices differ."""
    scores = []
    for question, choices in questions:
        texts = [model.encode(f"{wording.format(question)} {each}") for each in choices.split()]
        shared = next(at for at, tokens in enumerate(zip(*texts, strict=False)) if len(set(tokens)) > 1)
        scores.append(model.logits(texts[0][:shared])[-1, [each[shared] for each in texts]])
    return np.array(scores)


def in_turn(agents: list[tuple[llm.Model, str]], questions: list[tuple[str, str]]) -> np.ndarray:
    """The plain way, which gives each agent's probabilities."""
    scores = np.array([ask(*agent, questions) for agent in agents], np.float64)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def on_stacks(pool: Pool, agents: list[tuple[llm.Model, str]], questions: list[tuple[str, str]]) -> np.ndarray:
    """The sums of the agents' probabilities."""
    size = 4 * len(questions)

    def vote(stack: Stack, model: llm.Model, wording: str) -> None:
        stack.boot(globals_size=size).globals[:] = ask(model, wording, questions)
        stack.send_to(box)
        stack.main.dispatch(make_ballot, threads=len(questions))
        stack.run()

    with pool.stack() as room:
        box, judge = room.mailbox(slot_size=size, slots=len(agents)), room.stack()
        judge.receive_from(box, judge.boot(reg_size=size, globals_size=size).register(0, 0))
        judge.main.dispatch(count_ballot, threads=size)
        counting = judge.main.build()
        for task in [pool.submit(vote, room.stack(), *agent) for agent in agents]:
            task.result()
            judge.run(counting)
        return judge.main.globals.numpy().reshape(-1, 4)


def main() -> None:
    parser = command_line(__doc__, small="three agents and two questions")
    add, default = parser.add_argument, "HuggingFaceTB/SmolLM2-135M-Instruct"
    add("models", nargs="*", default=[default], metavar="MODEL", help=f"agents take these in turn (default: {default})")
    options = parser.parse_args()
    names, questions = ([*WORDINGS][:3], QUESTIONS[:2]) if options.small else ([*WORDINGS], QUESTIONS)
    if len(options.models) > len(names):
        parser.error(f"there are {len(options.models)} models for {len(names)} agents")
    # A model is for one thread at a time, so each agent loads its own.
    paths = (options.models * len(names))[: len(names)]
    agents = [(llm.load(path, context=128), WORDINGS[name]) for name, path in zip(names, paths, strict=True)]
    with Pool(loomc.device(), threads=len(agents)) as pool:
        # These compile the kernels, of which a model has some for a batch of eight tokens and some for one.
        for model, _ in agents[: len(options.models)]:
            model.logits([0] * 9)
        on_stacks(pool, agents[:1], questions[:1])
        start = time.perf_counter()
        tally = on_stacks(pool, agents, questions)
        middle = time.perf_counter()
        ballots = in_turn(agents, questions)
        end, threads = time.perf_counter(), pool.threads
    print(f"{len(agents)} agents on {loomc.device().name}")
    check("the error of the judge's tally against NumPy's", abs(tally - ballots.sum(axis=0)).max(), 1e-4)
    for name, path, shares in zip([*names, "the vote"], [*paths, ""], [*ballots, tally], strict=True):
        right = (shares[:, 0] > shares[:, 1:].max(axis=1)).sum()
        print(f"{name:<9}{right:>3} of {len(questions)} right  {path}".rstrip())
    print(f"on stacks, {threads} at a time: {middle - start:.3f} s; one after the other: {end - middle:.3f} s")


if __name__ == "__main__":
    run(main)
