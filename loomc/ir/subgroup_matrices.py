"""The type of WGSL's subgroup matrices, before a device has said how its invocations hold one."""

from __future__ import annotations

from loomc.ir.types import F16, F32, I8, I32, U8, U32, Scalar, Type, component_types

#: The role of each kind of matrix, by its name in WGSL and in the IR's text.
NAMES = {"subgroup_matrix_left": "left", "subgroup_matrix_right": "right", "subgroup_matrix_result": "accumulator"}
COMPONENTS = (F32, F16, I32, U32, I8, U8)


class SubgroupMatrix(Type):
    """An aggregate without parts, whose only constant is `ZERO`."""

    # This only gives a struct that holds one a layout.
    size = align = 4

    def __init__(self, element: Scalar, title: str, columns: int, rows: int) -> None:
        super().__init__()
        self.element, self.title, self.columns, self.rows = element, title, columns, rows
        self.role = NAMES[title]
        #: The type that code has for a component.
        self.number = {I8: I32, U8: U32}.get(element, element)

    @property
    def is_aggregate(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{self.title}<{self.element}, {self.columns}, {self.rows}>"


def subgroup_matrix(element: Scalar, title: str, columns: int, rows: int) -> SubgroupMatrix:
    return element.derive(SubgroupMatrix, title, columns, rows)


def holds_matrix(type_: Type) -> bool:
    return type_.is_aggregate and any(isinstance(each, SubgroupMatrix) for each in component_types(type_))
