"""The `loom` dialect's structure: functions, memory, composites and control flow.

Control flow is structured. A value is visible after its op, in the same block and in the blocks
nested there; it leaves a block only as an operand of the terminator. Pointers never do, so every
pointer traces back through `access` ops to a variable or a function's parameter.
"""

from loomc.dialects.loom.control import (
    BranchOp,
    BreakOp,
    ContinueOp,
    IfOp,
    JumpOp,
    LoopOp,
    NextOp,
    ScheduleMarkerOp,
    SwitchOp,
    UnreachableOp,
    YieldOp,
    back_edges,
    loop_exits,
    loops_around,
    yields,
)
from loomc.dialects.loom.cooperation import SUBGROUP_OPS, BarrierOp, MemoryBarrierOp, SubgroupOp
from loomc.dialects.loom.memory import (
    ATOMICS,
    AccessOp,
    AtomicOp,
    GlobalOp,
    LengthOp,
    LoadOp,
    StoreOp,
    VarOp,
    WrapIndexOp,
    atomic_type,
    buffer_of,
    global_of,
    is_handle,
    length_of,
    path_of,
    pointee_of,
    pointer_type,
    root_of,
    space_of,
)
from loomc.dialects.loom.reports import ReportOp, SubscriptOp
from loomc.dialects.loom.symbols import (
    DECLARED,
    ERRORS,
    FIRST_CHECK,
    GROUPS,
    LAST_IDS,
    LAUNCH,
    STATUS,
    CallOp,
    Check,
    FuncOp,
    RequireOp,
    ReturnOp,
    checks_of,
    fallback_of,
    function_around,
    functions,
    globals_used,
    hot_block,
    kernels,
)
from loomc.dialects.loom.textures import (
    TexelOp,
    TextureLoadOp,
    TextureOp,
    TextureQueryOp,
    TextureSampleOp,
    TextureStoreOp,
    can_sample,
    has_query,
)
from loomc.dialects.loom.values import (
    BUILTINS,
    BuiltinOp,
    ConstantOp,
    ConstructOp,
    ExtractOp,
    FenceOp,
    OverrideOp,
    UniformOp,
)
