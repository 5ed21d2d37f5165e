"""The textual form, which is the same for every op.

- An op is `name<properties>(operands) : result types {region}...`, less the parts that it lacks.
- Its properties have commas between them. Each is a bare item, `key = item`, or the key alone for a flag that is set.
- An item is a number, `true`, `false`, a word, a string, `[items]` or `: type`.
- A type is a scalar such as `f32`, `vec3<f32>`, `mat2x4<f32>`, `array<T, N>`, `array<T>` of a run-time length,
  `atomic<u32>`, `ptr<space, T>`, `ptr<space, T, read>`, `ref<ptr<...>>`,
  `tile<f32, 64, 32>`, `fragment<f16, m, n, k, role>`, `fragment<f16, m, n, k, role, column_major>`,
  `struct<Name, size, alignment, {member: T at offset, ...}>`, or a texture, a sampler or a subgroup matrix as
  WGSL writes it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from xdsl.ir import Attribute, Data, Operation, Region, SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from loomc.ir import handles, subgroup_matrices, tiles, types
from loomc.ir.properties import HasProperties, Property, Props
from loomc.ir.types import Member, Pointer, Scalar, Struct, Type
from loomc.support.diagnostics import Source, Span

_WORDS = {"true": True, "false": False, "inf": math.inf}


class TypeSyntax(Type):
    """What xDSL's parser calls to make a `!loom.type<...>`. It hands back the interned type."""

    def __new__(cls, parsed: Type) -> Any:
        return parsed

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_type(parser)


class PropertyAttr(Data[Any]):
    """The value of a property, as xDSL's generic form shows it and its passes compare it."""

    name = "loom.value"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return _parse_item(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_item_text(self.data)}>")

    # To Python, 0.0 equals -0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, PropertyAttr) and _item_text(self.data) == _item_text(other.data)

    def __hash__(self) -> int:
        return hash(self.data)


def property_values(properties: Mapping[str, Attribute]) -> dict[str, Any]:
    return {key: each.data if isinstance(each, PropertyAttr) else each for key, each in properties.items()}


def _item_text(item: Any) -> str:
    if isinstance(item, tuple):
        return f"[{', '.join(map(_item_text, item))}]"
    if isinstance(item, Type):
        return f":{item.spelled()}"
    if isinstance(item, str):
        return types.quoted(item)
    text = repr(item).lower()
    return text.replace("e", ".0e") if isinstance(item, float) and "." not in text else text


def _property_text(declared: Property[Any], value: Any) -> str:
    if declared.positional:
        return _item_text(value)
    return declared.key if value is True else f"{declared.key} = {_item_text(value)}"


def print_op(printer: Printer, op: Operation, properties: Sequence[tuple[Property[Any], Any]]) -> None:
    if properties:
        printer.print_string(f"<{', '.join(_property_text(*each) for each in properties)}>")
    if op.operands:
        printer.print_operands(op.operands)
    if op.results:
        shown = [each.spelled() for each in op.result_types if isinstance(each, Type)]
        printer.print_string(" : " + ", ".join(shown))
    for region in op.regions:
        printer.print_string(" ")
        if region.block.args:
            with printer.in_parens():
                for index, param in enumerate(region.block.args):
                    printer.print_string(", " if index else "")
                    printer.print_ssa_value(param)
                    assert isinstance(param.type, Type)
                    printer.print_string(f": {param.type.spelled()}")
            printer.print_string(" ")
        printer.print_region(region, print_entry_block_args=False)


@lru_cache(maxsize=1)
def source_of(name: str, text: str) -> Source:
    return Source(name, text)


def parse_op(parser: Parser, kind: type[HasProperties]) -> tuple[Span, list[SSAValue], list[Type], Props, list[Region]]:
    """Everything after an op's name."""
    text = parser.lexer.input.content
    end = parser.pos
    while text[end - 1].isspace():
        end -= 1
    start = end
    while start and (text[start - 1].isalnum() or text[start - 1] in "._"):
        start -= 1
    span = Span(source_of(parser.lexer.input.name, text), start, end)

    props = _parse_properties(parser, kind)
    args: list[SSAValue] = []
    # Operands follow the name or the data at once; after a space, a parenthesis opens a block's parameters.
    if not text[parser.pos - 1].isspace():
        args = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_value(parser)) or []
    results = []
    if parser.parse_optional_punctuation(":"):
        results = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_type(parser))

    def parse_param() -> Parser.Argument:
        name = parser.parse_argument(expect_type=False)
        parser.parse_punctuation(":")
        return name.resolve(parse_type(parser))

    regions = []
    while text[parser.pos : parser.pos + 1] in ("(", "{"):
        params = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parse_param)
        regions.append(parser.parse_region(params or []))
    return span, args, results, props, regions


def _parse_value(parser: Parser) -> SSAValue:
    """A value that is already defined. xDSL's own methods want its type written out."""
    name = parser.parse_unresolved_operand()
    defined = parser.ssa_values.get(name.operand_name, ())
    if name.index >= len(defined):
        parser.raise_error("this value is not defined here", name.span)
    return defined[name.index]


def _parse_properties(parser: Parser, kind: type[HasProperties]) -> Props:
    by_key = {each.key: each for each in kind.declared}
    positional = (each for each in kind.declared if each.positional)

    def parse_one() -> tuple[str, Any]:
        start, item = parser.pos, _parse_item(parser)
        declared = by_key.get(item)
        if parser.parse_optional_punctuation("="):
            item = _parse_item(parser)
        elif declared and declared.kind is bool:
            item = True
        else:
            declared = next(positional, None)
        if declared is None:
            parser.raise_error(f"this op has no such property; it has {', '.join(by_key) or 'none'}", start, parser.pos)
        return declared.name, item

    return kind.props_of(**dict(parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parse_one) or ()))


def _parse_item(parser: AttrParser) -> Any:
    if parser.parse_optional_punctuation(":"):
        return parse_type(parser)
    items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_item(parser))
    if items is not None:
        return tuple(items)
    if parser.parse_optional_punctuation("-"):
        return -math.inf if parser.parse_optional_keyword("inf") else -parser.parse_number()
    if (word := parser.parse_optional_identifier()) is not None:
        return _WORDS.get(word, word)
    if (number := parser.parse_optional_number()) is not None:
        return number
    raw = parser.parse_optional_bytes_literal()
    return parser.parse_str_literal() if raw is None else raw.decode(errors="replace")


def parse_type(parser: AttrParser) -> Type:
    start = parser.pos
    word = parser.parse_identifier(context_msg=" (a type)")
    if word in types.ALL_SCALARS:
        return types.ALL_SCALARS[word]
    if word in handles.TEMPLATES:
        given = parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier) or []
        allowed = handles.TEMPLATES[word]
        if len(given) != len(allowed) or any(each not in known for each, known in zip(given, allowed, strict=True)):
            parser.raise_error(f"{word} has the wrong arguments", start, parser.pos)
        return handles.handle(word, *given)
    is_shared = word in subgroup_matrices.NAMES
    if not re.fullmatch(r"vec[234]|mat[234]x[234]|atomic|array|ptr|ref|struct|tile|fragment", word) and not is_shared:
        parser.raise_error(f"unknown type '{word}'", start, start + len(word))
    with parser.in_angle_brackets():
        if word == "struct":
            return _parse_struct(parser)
        if word == "ptr":
            space = parser.parse_identifier()
            if space not in types.SPACES:
                parser.raise_error(f"unknown address space '{space}'", start, parser.pos)
            parser.parse_punctuation(",")
            pointee = parse_type(parser)
            read_only = parser.parse_optional_punctuation(",") and parser.parse_keyword("read")
            return types.pointer(space, pointee, not read_only)
        element = parse_type(parser)
        if word == "array":
            sized = parser.parse_optional_punctuation(",")
            return types.array(element, parser.parse_integer(False, False) if sized else 0)
        if word == "ref":
            if not isinstance(element, Pointer):
                parser.raise_error("ref needs a pointer type", start, parser.pos)
            return types.reference(element)
        if not isinstance(element, Scalar) or element.has_reference:
            parser.raise_error(f"{word} needs a scalar type", start, parser.pos)
        if word in ("tile", "fragment") or is_shared:
            return _parse_block(parser, word, element)
        if word == "atomic":
            return types.atomic(element)
        if word.startswith("vec"):
            return types.vector(element, int(word[3]))
        return types.matrix(element, int(word[3]), int(word[5]))


def _parse_block(parser: AttrParser, word: str, element: Scalar) -> Type:
    start, items = parser.pos, []
    while parser.parse_optional_punctuation(","):
        items.append(_parse_item(parser))
    if word in subgroup_matrices.NAMES:
        if len(items) != 2 or not all(type(each) is int and each > 0 for each in items):
            parser.raise_error(f"{word} has the wrong arguments", start, parser.pos)
        return subgroup_matrices.subgroup_matrix(element, word, *items)
    numbers, words = (items, []) if word == "tile" else (items[:3], items[3:])
    has_role = word == "tile" or any(words in ([role], [role, "column_major"]) for role in tiles.ROLES)
    if not numbers or not all(type(each) is int and each > 0 for each in numbers) or not has_role:
        parser.raise_error(f"{word} has the wrong arguments", start, parser.pos)
    if word == "tile":
        return tiles.tile(element, tuple(numbers))
    return tiles.fragment(element, words[0], (numbers[0], numbers[1], numbers[2]), len(words) == 2)


def _parse_struct(parser: AttrParser) -> Struct:
    def parse_member() -> Member:
        name = str(_parse_item(parser))
        parser.parse_punctuation(":")
        member_type = parse_type(parser)
        parser.parse_keyword("at")
        return Member(name, member_type, parser.parse_integer(False, False))

    title = str(_parse_item(parser))
    numbers = []
    for _ in ("size", "alignment"):
        parser.parse_punctuation(",")
        numbers.append(parser.parse_integer(False, False))
    parser.parse_punctuation(",")
    members = parser.parse_comma_separated_list(parser.Delimiter.BRACES, parse_member)
    if not members or not all(numbers[1:]):
        parser.raise_error("a struct needs members and an alignment")
    return types.placed_struct(title, tuple(members), *numbers)
