"""The types and builtins of Tint's extension for subgroup matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from loomc.dialects import arith, loom
from loomc.dialects import subgroup_matrix as ops
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import Const, Term
from loomc.frontends.wgsl import nodes
from loomc.frontends.wgsl.attributes import word
from loomc.ir import BOOL, I8, I32, SHARED_SPACES, U8, U32, Array, Pointer, Scalar, Type, Value, scalar_of
from loomc.ir.subgroup_matrices import COMPONENTS, NAMES, SubgroupMatrix, subgroup_matrix
from loomc.support.diagnostics import CompileError

TYPES = NAMES
_MAPS = {"subgroupMatrixScalarAdd": "add", "subgroupMatrixScalarSubtract": "sub", "subgroupMatrixScalarMultiply": "mul"}
#: The template parameters and the parameters of each form of a builtin. Tint has had two for a load and a store.
BUILTINS = {
    "subgroupMatrixLoad": [("T, order", "p, offset, stride"), ("T", "p, offset, col_major, stride")],
    "subgroupMatrixStore": [("order", "p, offset, value, stride"), ("", "p, offset, value, col_major, stride")],
    "subgroupMatrixMultiply": [("T", "left, right")],
    "subgroupMatrixMultiplyAccumulate": [("", "left, right, accumulator")],
    **{name: [("", "matrix, value")] for name in _MAPS},
}
#: Devices have up to 32 rows and columns. An emulated matrix takes registers for all that it has.
_MOST_EXTENT = 64


class Lowering(Protocol):
    """What these need of the expression that they are in."""

    b: Body

    def find(self, name: nodes.Name) -> object: ...
    def type(self, node: nodes.Expression) -> Type: ...
    def term(self, node: nodes.Expression) -> Term: ...
    def integer(self, node: nodes.Expression, what: str, least: int = 0, overridable: bool = False) -> int: ...


def _component(lower: Lowering, node: nodes.Expression) -> Scalar:
    """The bytes have names only here."""
    is_byte = isinstance(node, nodes.Name) and node.span.text in ("i8", "u8") and lower.find(node) is None
    found = {"i8": I8, "u8": U8}[node.span.text] if is_byte else lower.type(node)
    if not isinstance(found, Scalar) or found not in COMPONENTS:
        advice = f"it can hold {', '.join(map(str, COMPONENTS))}"
        raise CompileError(f"a subgroup matrix cannot hold {found}", node.span, advice)
    return found


def generate(lower: Lowering, node: nodes.Name, args: Sequence[nodes.Expression]) -> SubgroupMatrix:
    if len(args) != 3:
        problem = f"'{node.text}' has the wrong number of template arguments"
        raise CompileError(problem, node.span, f"as in {node.text}<f32, 8, 8>, with its columns and then its rows")
    extents = [lower.integer(each, "an extent of a subgroup matrix", 1, overridable=True) for each in args[1:]]
    if max(extents) > _MOST_EXTENT:
        raise CompileError(f"a subgroup matrix can have at most {_MOST_EXTENT} rows and columns", node.span)
    return subgroup_matrix(_component(lower, args[0]), node.text, *extents)


def _add(b: Body, kind: type[ops.SubgroupMatrixOp], args: Sequence[Value], result: Type, **named: Any) -> Value:
    return b.ir.add(kind, args, (result,), severity=b.subgroup_severity, **named).result


def construct(b: Body, type_: SubgroupMatrix, args: Sequence[Term]) -> Value:
    if len(args) > 1:
        raise b.error(f"{type_} is made of one number or of none, not of {len(args)}")
    number = b.coerce(args[0], type_.number, f"each component of {type_}") if args else b.construct(type_.number, [])
    return _add(b, ops.SplatOp, [b.value(number)], type_)


def call(lower: Lowering, node: nodes.Call, discarded: bool) -> Value | None:
    name, template = node.callee.text, node.callee.template or []
    forms = [[part.split(", ") if part else [] for part in each] for each in BUILTINS[name]]
    form = next((each for each in forms if [*map(len, each)] == [len(template), len(node.args)]), None)
    if form is None:
        first, second = BUILTINS[name][0]
        raise CompileError(f"{name} is called as {name}{f'<{first}>' * bool(first)}({second})", node.span)
    given = _Call(lower, node, dict(zip(form[0], template, strict=True)), form[1])
    if name == "subgroupMatrixStore":
        given.store()
        return None
    if discarded:
        lower.b.report.violation(f"the result of '{name}' must be used", node.span, "to discard it, write _ = ...")
    return given.load() if name == "subgroupMatrixLoad" else given.map() if name in _MAPS else given.multiply()


class _Call:
    """The arguments of one call, by the names of their parameters."""

    def __init__(
        self, lower: Lowering, node: nodes.Call, template: dict[str, nodes.Expression], params: list[str]
    ) -> None:
        self.lower, self.b, self.node, self.name, self.template = lower, lower.b, node, node.callee.text, template
        self.terms = {param: lower.term(arg) for param, arg in zip(params, node.args, strict=True)}
        self.b.span = node.span

    def _refuse(self, param: str, wanted: str, *notes: str) -> CompileError:
        problem = f"argument '{param}' of {self.name} must be {wanted}, not {self.terms[param].type}"
        return CompileError(problem, self.node.span, *notes)

    def _matrix(self, param: str) -> Value:
        if not isinstance(self.terms[param].type, SubgroupMatrix):
            raise self._refuse(param, "a subgroup matrix")
        return self.b.value(self.terms[param])

    def _count(self, param: str, unit: int) -> Value:
        b, term = self.b, self.b.concretize(self.terms[param])
        if term.type not in (I32, U32):
            raise self._refuse(param, "i32 or u32")
        if isinstance(term, Const) and term.value < 0:
            raise b.error(f"argument '{param}' of {self.name} must not be negative")
        return b.ir.op(arith.Mul, b.value(b.cast(term, U32)), unit)

    def _is_column_major(self) -> bool:
        if "order" in self.template:
            return word(self.template["order"], ("row_major", "col_major"), "an order") == "col_major"
        if not isinstance(given := self.terms["col_major"], Const) or given.type is not BOOL:
            raise self.b.error(f"argument 'col_major' of {self.name} must be a constant bool")
        return bool(given.value)

    def _place(self, matrix: SubgroupMatrix) -> list[Value]:
        """The array, the offset and the stride. With an order in the template, those count the array's elements."""
        held = self.terms["p"].type
        if not isinstance(held, Pointer) or not isinstance(held.pointee, Array) or held.space not in SHARED_SPACES:
            raise self._refuse("p", "a pointer to an array in storage or workgroup memory")
        unit, is_new = held.pointee.element, "order" in self.template
        if unit is not matrix.number and not is_new:
            raise self._refuse("p", f"a pointer to an array of {matrix.number}")
        if unit.kind not in "iuf" or unit.count == 3 or scalar_of(unit).size not in (4, matrix.element.size):
            raise self.b.error(f"{matrix} cannot lie in an array of {unit}")
        components = unit.size // matrix.element.size if is_new else 1
        return [self.b.value(self.terms["p"]), *(self._count(each, components) for each in ("offset", "stride"))]

    def load(self) -> Value:
        made = self.lower.type(self.template["T"])
        self.b.span = self.node.span
        if not isinstance(made, SubgroupMatrix):
            raise CompileError(f"{self.name} loads a subgroup matrix, not {made}", self.template["T"].span)
        return _add(self.b, ops.LoadOp, self._place(made), made, column_major=self._is_column_major())

    def store(self) -> None:
        b, value = self.b, self._matrix("value")
        place, element = self._place(ops.type_of(value)), ops.type_of(value).element
        if not loom.pointer_type(place[0]).writable:
            raise b.error(f"{self.name} cannot write to an array that is read-only")
        if (unit := scalar_of(loom.pointee_of(place[0]).part(0))).size != element.size:
            raise b.error(f"storing components of {element} in an array of {unit} is not supported")
        b.ir.add(ops.StoreOp, [*place, value], severity=b.subgroup_severity, column_major=self._is_column_major())

    def map(self) -> Value:
        b, matrix = self.b, self._matrix("matrix")
        number = b.coerce(self.terms["value"], ops.type_of(matrix).number, f"argument 'value' of {self.name}")
        return _add(b, ops.MapOp, [matrix, b.value(number)], matrix.type, operation=_MAPS[self.name])

    def multiply(self) -> Value:
        b, operands = self.b, [self._matrix(each) for each in self.terms]
        left, right = map(ops.type_of, operands[:2])
        if "T" in self.template:
            element = _component(self.lower, self.template["T"])
            b.span = self.node.span
            operands.append(
                construct(b, subgroup_matrix(element, "subgroup_matrix_result", right.columns, left.rows), [])
            )
        total = ops.type_of(operands[2])
        if not ops.can_multiply(left, right, total):
            advice = "a left<T, K, M> and a right<T, N, K> make a result<R, N, M>"
            raise b.error(f"cannot multiply {left} by {right} into {total}", advice)
        if (left.element.kind == "f") != (total.element.kind == "f"):
            raise b.error(f"a product of {left.element} cannot be summed in {total.element}")
        return _add(b, ops.MultiplyAddOp, operands, total)
