"""What loomc refuses to go past. `docs/reference/limits.md` states each figure."""

SOURCE_BYTES = 16 << 20
SOURCE_TOKENS = 1_000_000
STATEMENT_DEPTH = 127
EXPRESSION_DEPTH = 512
TYPE_DEPTH = 64
#: Members and elements in a type, with nested structs written out.
TYPE_MENTIONS = 100_000
TYPE_BYTES = (1 << 32) - 1
#: Scalars and vectors in one value that is computed at compile time, or written out as a constant.
CONSTANT_ELEMENTS = 65_000
#: Bytes of one function, private or workgroup variable, or of one value.
VARIABLE_BYTES = 1 << 20
#: Bytes of all that an invocation keeps in memory on a CUDA device.
PTX_LOCAL_BYTES = 500 << 10
#: SPIR-V allows 16,383 members in a struct and as many cases in a switch.
MEMBERS = 16_383
WORKGROUP_INVOCATIONS = 1 << 16
#: Nesting of the IR, which `else if` and inlining make deeper than the source's.
REGION_DEPTH = 255
CALL_DEPTH = 255
KERNEL_OPS = 500_000
#: Every index into a table of neighbours then fits a u32.
LATTICE_SITES = 1 << 29
TILE_AXES = 4
TILE_ELEMENTS = 1 << 20
#: The elements of one tile that an invocation holds. Code is written out for each.
TILE_SLOTS = 512

# A .flow program that runs at compile time.
FLOW_STEPS = 20_000_000
FLOW_CALL_DEPTH = 200
FLOW_VALUE_LENGTH = 1 << 24

# One under `loomc run`, which may take any number of steps.
FLOW_RUN_CALL_DEPTH = 10_000
#: A file that it reads as CSV or as f32s.
FLOW_FILE_BYTES = 1 << 30
