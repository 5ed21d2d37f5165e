"""Random nests of branches, loops and exits, whose results say which lanes were together at each point."""

from random import Random

from tests.backends.sass.idioms import Idiom

_NOTES = ["r = r * 31 + subgroupBallot(true).x;", "r += subgroupAdd(a);", "r ^= subgroupBroadcastFirst(b);"]
_NOTES += ["r = r * 3 + subgroupExclusiveAdd(c);", "r += 7;", "r ^= src[r % 384];"]


def generate(seed):
    random = Random(seed)

    def number(depth):
        """It differs between lanes, between iterations, or only between workgroups."""
        source = random.choice(["a", "b", "c", "r", "lane", "subgroupBroadcastFirst(r)", "groups.x"])
        return f"((({source} + k{depth}) * {random.getrandbits(31) | 1}u) >> 20)"

    def block(depth, exits):
        lines = [statement(depth, exits) for _ in range(random.randint(0, 3) if depth else 4)]
        return " ".join(lines)

    def arm(depth, exits):
        return f"{{ let k{depth + 1} = k{depth}; {block(depth + 1, exits)} {random.choice(['', '', *exits])} }}"

    def statement(depth, exits):
        kind, test = random.random() if depth < 4 else 0, f"{number(depth)} % {random.choice([2, 3, 7])} == 0"
        if kind < 0.4:
            return random.choice(_NOTES)
        if kind < 0.75:
            return f"if {test} {arm(depth, exits)}" + f" else {arm(depth, exits)}" * (kind < 0.55)
        if kind < 0.82:
            selector, cases = number(depth), f"case 0, 3: {arm(depth, exits)} case 1: {arm(depth, exits)}"
            return f"switch {selector} % 5 {{ {cases} default: {{}} }}"
        k, body = (
            f"k{depth + 1}",
            block(depth + 1, ["break;", "continue;", "break;", "continue;", "dst[i] = r; return;"]),
        )
        if kind < 0.92:
            return f"for (var {k} = 0u; {k} < {number(depth)} % 4; {k}++) {{ {body} }}"
        ending = f"continuing {{ {_NOTES[0]} {k}++; break if {k} > {number(depth)} % 3; }}"
        return f"{{ var {k} = 0u; loop {{ if {k} > 3 {{ break; }} {body} {ending} }} }}"

    body = block(0, [""] * 6 + ["dst[i] = r; return;"])
    return Idiom("u32", f"let k0 = 0u; {body} {_NOTES[0]}", size=random.choice([64, 64, 16]))


def generate_sparse(seed):
    """Small nests with few subgroup operations, whose arms may be predicated, or empty once they are machine code."""
    random = Random(seed)

    def condition():
        return f"(({random.choice(['a', 'b', 'lane', 'groups.x'])} + k) >> {random.randrange(3)}) % 2 == 0"

    def arm(depth, exits):
        inner = nest(depth + 1, exits) if depth < 2 and random.random() < 0.4 else ""
        work = random.choice(
            ["", "let unused = a * b;", "let unused = a * b;", "r += 7;", "r += a / b;", "r += a / c;"]
        )
        return f"{{ {inner} {work} {random.choice(['', '', '', *exits])} }}"

    def nest(depth, exits):
        kind = random.random()
        if kind < 0.65:
            return f"if {condition()} {arm(depth, exits)} else {arm(depth, exits)}"
        if kind < 0.8:
            cases = " ".join(f"{label}: {arm(depth, exits)}" for label in ("case 0", "case 1", "default"))
            return f"switch (a + k) % 3 {{ {cases} }}"
        body = nest(depth + 1, ["break;", "continue;"]) + random.choice(["", _NOTES[0], "break;"])
        return f"for (var k = 0u; k < {random.choice(['b % 3', '2'])}; k++) {{ {body} }}"

    nests = [nest(0, ["dst[i] = r; return;"]) + _NOTES[0] for _ in range(2)]
    return Idiom("u32", f"let k = 0u; {' '.join(nests)}", opt=0)
