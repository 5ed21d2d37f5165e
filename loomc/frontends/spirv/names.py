"""The names of the numbers that the reader knows, as the SPIR-V and GLSL.std.450 specifications give them."""

from __future__ import annotations

from loomc.backends.spirv import numbers


def _numbered(text: str) -> dict[int, str]:
    """A name without a number has the one after its predecessor's."""
    found, number = {}, 0
    for given, _, name in (word.rpartition(":") for word in text.split()):
        number = int(given) if given else number + 1
        found[number] = name
    return found


#: The instructions whose first operands are a result's type and its id.
WITH_RESULT = _numbered("""
    1:Undef 12:ExtInst 41:ConstantTrue ConstantFalse Constant ConstantComposite 46:ConstantNull 48:SpecConstantTrue
    SpecConstantFalse SpecConstant SpecConstantComposite SpecConstantOp 54:Function FunctionParameter 57:FunctionCall
    59:Variable ImageTexelPointer Load 65:AccessChain InBoundsAccessChain 68:ArrayLength 77:VectorExtractDynamic
    VectorInsertDynamic VectorShuffle CompositeConstruct CompositeExtract CompositeInsert CopyObject Transpose
    109:ConvertFToU ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert QuantizeToF16 124:Bitcast 126:SNegate
    FNegate IAdd FAdd ISub FSub IMul FMul UDiv SDiv FDiv UMod SRem SMod FRem FMod VectorTimesScalar MatrixTimesScalar
    VectorTimesMatrix MatrixTimesVector MatrixTimesMatrix OuterProduct Dot IAddCarry ISubBorrow UMulExtended
    SMulExtended 154:Any All IsNan IsInf 164:LogicalEqual LogicalNotEqual LogicalOr LogicalAnd LogicalNot Select IEqual
    INotEqual UGreaterThan SGreaterThan UGreaterThanEqual SGreaterThanEqual ULessThan SLessThan ULessThanEqual
    SLessThanEqual FOrdEqual FUnordEqual FOrdNotEqual FUnordNotEqual FOrdLessThan FUnordLessThan FOrdGreaterThan
    FUnordGreaterThan FOrdLessThanEqual FUnordLessThanEqual FOrdGreaterThanEqual FUnordGreaterThanEqual
    194:ShiftRightLogical ShiftRightArithmetic ShiftLeftLogical BitwiseOr BitwiseXor BitwiseAnd Not BitFieldInsert
    BitFieldSExtract BitFieldUExtract BitReverse BitCount 227:AtomicLoad 229:AtomicExchange AtomicCompareExchange
    232:AtomicIIncrement AtomicIDecrement AtomicIAdd AtomicISub AtomicSMin AtomicUMin AtomicSMax AtomicUMax AtomicAnd
    AtomicOr AtomicXor 245:Phi 333:GroupNonUniformElect GroupNonUniformAll GroupNonUniformAny GroupNonUniformAllEqual
    GroupNonUniformBroadcast GroupNonUniformBroadcastFirst GroupNonUniformBallot GroupNonUniformInverseBallot
    GroupNonUniformBallotBitExtract GroupNonUniformBallotBitCount GroupNonUniformBallotFindLSB
    GroupNonUniformBallotFindMSB GroupNonUniformShuffle GroupNonUniformShuffleXor GroupNonUniformShuffleUp
    GroupNonUniformShuffleDown GroupNonUniformIAdd GroupNonUniformFAdd GroupNonUniformIMul GroupNonUniformFMul
    GroupNonUniformSMin GroupNonUniformUMin GroupNonUniformFMin GroupNonUniformSMax GroupNonUniformUMax
    GroupNonUniformFMax GroupNonUniformBitwiseAnd GroupNonUniformBitwiseOr GroupNonUniformBitwiseXor
    GroupNonUniformLogicalAnd GroupNonUniformLogicalOr GroupNonUniformLogicalXor GroupNonUniformQuadBroadcast
    GroupNonUniformQuadSwap 400:CopyLogical 4450:SDot UDot 5614:AtomicFMinEXT AtomicFMaxEXT 6035:AtomicFAddEXT
""")
OPCODES = WITH_RESULT | _numbered("""
    0:Nop 2:SourceContinued Source SourceExtension Name MemberName String Line 10:Extension ExtInstImport 14:MemoryModel
    EntryPoint ExecutionMode Capability 19:TypeVoid TypeBool TypeInt TypeFloat TypeVector TypeMatrix TypeImage
    TypeSampler TypeSampledImage TypeArray TypeRuntimeArray TypeStruct 32:TypePointer TypeFunction 39:TypeForwardPointer
    56:FunctionEnd 62:Store CopyMemory 71:Decorate MemberDecorate DecorationGroup GroupDecorate GroupMemberDecorate
    224:ControlBarrier MemoryBarrier 228:AtomicStore 246:LoopMerge SelectionMerge Label Branch BranchConditional Switch
    253:Return ReturnValue Unreachable 317:NoLine 330:ModuleProcessed ExecutionModeId DecorateId 5632:DecorateString
    MemberDecorateString
""")
GLSL = _numbered("""
    1:Round RoundEven Trunc FAbs SAbs FSign SSign Floor Ceil Fract Radians Degrees Sin Cos Tan Asin Acos Atan Sinh Cosh
    Tanh Asinh Acosh Atanh Atan2 Pow Exp Log Exp2 Log2 Sqrt InverseSqrt Determinant MatrixInverse Modf ModfStruct FMin
    UMin SMin FMax UMax SMax FClamp UClamp SClamp FMix IMix Step SmoothStep Fma Frexp FrexpStruct Ldexp PackSnorm4x8
    PackUnorm4x8 PackSnorm2x16 PackUnorm2x16 PackHalf2x16 PackDouble2x32 UnpackSnorm2x16 UnpackUnorm2x16 UnpackHalf2x16
    UnpackSnorm4x8 UnpackUnorm4x8 UnpackDouble2x32 Length Distance Cross Normalize FaceForward Reflect Refract FindILsb
    FindSMsb FindUMsb InterpolateAtCentroid InterpolateAtSample InterpolateAtOffset NMin NMax NClamp
""")
DECORATIONS = {code: name for name, code in numbers.DECORATIONS.items()}
DECORATIONS |= _numbered("1:SpecId 3:BufferBlock RowMajor 7:MatrixStride 21:Volatile 39:FPRoundingMode FPFastMathMode")
EXECUTION_MODES = _numbered("""
    17:LocalSize LocalSizeHint 38:LocalSizeId 4421:SubgroupUniformControlFlowKHR 4459:DenormPreserve DenormFlushToZero
    SignedZeroInfNanPreserve RoundingModeRTE RoundingModeRTZ 6023:MaximallyReconvergesKHR
""")
BUILTINS = {code: name for name, code in numbers.BUILTINS.items()}
BUILTINS |= _numbered("25:workgroup_size 4416:eq_mask ge_mask gt_mask le_mask lt_mask")
SPACES = {code: name for name, code in numbers.STORAGE_CLASSES.items()} | {0: "opaque"}
#: The device feature that each capability needs. Those of atomics depend on the memory that they work on.
FEATURES = {code: name for name, code in numbers.CAPABILITIES.items() if "atomics" not in name}
FEATURES |= _numbered("22:int16 39:int8 4448:storage8")
