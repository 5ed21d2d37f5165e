"""What the IR is made of, whatever the dialect: types, ops, effects, the builder, cloning, text and the verifier.

The names that most of the compiler needs are gathered here, for the files outside this folder.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from loomc.ir.core import Block, Op, Parameter, Terminator, Value, top_level, types_of
from loomc.ir.effects import SHARED_SPACES, Allocates, Barrier, Convergent, Observable, Pure, Reads, Writes, traits_def
from loomc.ir.properties import Property, Props
from loomc.ir.types import (
    ALL_SCALARS,
    BF16,
    BOOL,
    BOOL8,
    F16,
    F32,
    F64,
    HALVES,
    HOST_SPACES,
    I8,
    I16,
    I32,
    I64,
    NARROW_SCALARS,
    SCALARS,
    U8,
    U16,
    U32,
    U64,
    Array,
    Atomic,
    Field,
    Matrix,
    Pointer,
    Reference,
    Scalar,
    Sequential,
    Struct,
    Type,
    Vector,
    array,
    component_types,
    pointer,
    promoted,
    replace_scalars,
    round_up,
    scalar_of,
    vector,
    with_scalar,
)
