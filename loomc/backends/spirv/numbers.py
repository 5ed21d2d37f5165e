"""The numbers that the SPIR-V and GLSL.std.450 specifications give to what loomc emits."""

# fmt: off
OPCODES = {
    "OpUndef": 1, "OpSourceExtension": 4, "OpName": 5, "OpMemberName": 6, "OpExtension": 10, "OpExtInstImport": 11,
    "OpExtInst": 12,
    "OpMemoryModel": 14, "OpEntryPoint": 15, "OpExecutionMode": 16, "OpCapability": 17, "OpTypeVoid": 19,
    "OpTypeBool": 20, "OpTypeInt": 21, "OpTypeFloat": 22, "OpTypeVector": 23, "OpTypeArray": 28,
    "OpTypeRuntimeArray": 29, "OpTypeStruct": 30, "OpTypePointer": 32, "OpTypeFunction": 33, "OpConstantTrue": 41,
    "OpConstantFalse": 42, "OpConstant": 43, "OpConstantComposite": 44, "OpConstantNull": 46, "OpFunction": 54,
    "OpFunctionEnd": 56, "OpVariable": 59, "OpLoad": 61, "OpStore": 62, "OpAccessChain": 65, "OpArrayLength": 68,
    "OpDecorate": 71, "OpMemberDecorate": 72, "OpCompositeConstruct": 80, "OpCompositeExtract": 81,
    "OpConvertFToU": 109, "OpConvertFToS": 110, "OpConvertSToF": 111, "OpConvertUToF": 112, "OpUConvert": 113,
    "OpSConvert": 114, "OpFConvert": 115, "OpBitcast": 124, "OpSNegate": 126, "OpFNegate": 127, "OpIAdd": 128,
    "OpFAdd": 129, "OpISub": 130, "OpFSub": 131, "OpIMul": 132, "OpFMul": 133, "OpUDiv": 134, "OpSDiv": 135,
    "OpFDiv": 136, "OpUMod": 137, "OpSRem": 138, "OpFRem": 140, "OpLogicalEqual": 164, "OpLogicalNotEqual": 165,
    "OpLogicalOr": 166, "OpLogicalAnd": 167, "OpLogicalNot": 168, "OpSelect": 169, "OpIEqual": 170,
    "OpINotEqual": 171, "OpULessThan": 176, "OpSLessThan": 177, "OpULessThanEqual": 178, "OpSLessThanEqual": 179,
    "OpFOrdEqual": 180, "OpFUnordNotEqual": 183, "OpFOrdLessThan": 184, "OpFOrdLessThanEqual": 188,
    "OpShiftRightLogical": 194, "OpShiftRightArithmetic": 195, "OpShiftLeftLogical": 196, "OpBitwiseOr": 197,
    "OpBitwiseXor": 198, "OpBitwiseAnd": 199, "OpNot": 200, "OpBitReverse": 204, "OpBitCount": 205,
    "OpMemoryBarrier": 225,
    "OpControlBarrier": 224, "OpAtomicLoad": 227, "OpAtomicStore": 228, "OpAtomicExchange": 229,
    "OpAtomicCompareExchange": 230, "OpAtomicIAdd": 234, "OpAtomicISub": 235, "OpAtomicSMin": 236,
    "OpAtomicUMin": 237, "OpAtomicSMax": 238, "OpAtomicUMax": 239, "OpAtomicAnd": 240, "OpAtomicOr": 241,
    "OpAtomicXor": 242, "OpPhi": 245, "OpLoopMerge": 246, "OpSelectionMerge": 247, "OpLabel": 248, "OpBranch": 249,
    "OpBranchConditional": 250, "OpSwitch": 251, "OpReturn": 253, "OpGroupNonUniformElect": 333,
    "OpGroupNonUniformAll": 334, "OpGroupNonUniformAny": 335, "OpGroupNonUniformBroadcast": 337,
    "OpGroupNonUniformBroadcastFirst": 338, "OpGroupNonUniformBallot": 339, "OpGroupNonUniformShuffle": 345,
    "OpGroupNonUniformShuffleXor": 346, "OpGroupNonUniformShuffleUp": 347, "OpGroupNonUniformShuffleDown": 348,
    "OpGroupNonUniformIAdd": 349, "OpGroupNonUniformFAdd": 350, "OpGroupNonUniformIMul": 351,
    "OpGroupNonUniformFMul": 352, "OpGroupNonUniformSMin": 353, "OpGroupNonUniformUMin": 354,
    "OpGroupNonUniformFMin": 355, "OpGroupNonUniformSMax": 356, "OpGroupNonUniformUMax": 357,
    "OpGroupNonUniformFMax": 358, "OpGroupNonUniformBitwiseAnd": 359, "OpGroupNonUniformBitwiseOr": 360,
    "OpGroupNonUniformBitwiseXor": 361, "OpGroupNonUniformQuadBroadcast": 365, "OpGroupNonUniformQuadSwap": 366,
    "OpSDot": 4450, "OpUDot": 4451, "OpAtomicFAddEXT": 6035,
    "OpTypeImage": 25, "OpTypeSampler": 26, "OpTypeSampledImage": 27, "OpSampledImage": 86,
    "OpImageSampleExplicitLod": 88, "OpImageSampleDrefExplicitLod": 90, "OpImageFetch": 95, "OpImageGather": 96,
    "OpImageDrefGather": 97, "OpImageRead": 98, "OpImageWrite": 99, "OpImageQuerySizeLod": 103,
    "OpImageQuerySize": 104, "OpImageQueryLevels": 106, "OpImageQuerySamples": 107,
    "OpTypeCooperativeMatrixKHR": 4456, "OpCooperativeMatrixLoadKHR": 4457, "OpCooperativeMatrixStoreKHR": 4458,
    "OpCooperativeMatrixMulAddKHR": 4459, "OpCompositeInsert": 82,
}
GLSL = {
    "RoundEven": 2, "Trunc": 3, "FAbs": 4, "SAbs": 5, "Floor": 8, "Ceil": 9, "Sin": 13, "Cos": 14, "Tan": 15,
    "Asin": 16, "Acos": 17, "Atan": 18, "Sinh": 19, "Cosh": 20, "Tanh": 21, "Asinh": 22, "Acosh": 23, "Atanh": 24,
    "Atan2": 25, "Pow": 26, "Exp": 27, "Log": 28, "Exp2": 29, "Log2": 30, "Sqrt": 31, "InverseSqrt": 32, "UMin": 38,
    "SMin": 39, "UMax": 41, "SMax": 42, "Fma": 50, "FrexpStruct": 52, "Ldexp": 53, "PackHalf2x16": 58,
    "UnpackHalf2x16": 62, "FindUMsb": 75, "NMin": 79, "NMax": 80,
}
DECORATIONS = {
    "Block": 2, "ArrayStride": 6, "BuiltIn": 11, "Aliased": 20, "Coherent": 23, "NonWritable": 24, "Binding": 33,
    "DescriptorSet": 34, "Offset": 35, "NoContraction": 42, "NonReadable": 25,
}
BUILTINS = {
    "global_invocation_id": 28, "local_invocation_id": 27, "local_invocation_index": 29, "workgroup_id": 26,
    "num_workgroups": 24, "subgroup_invocation_id": 41, "subgroup_size": 36, "subgroup_id": 40, "num_subgroups": 38,
}
STORAGE_CLASSES = {
    "input": 1, "uniform": 2, "workgroup": 4, "private": 6, "function": 7, "immediate": 9, "storage": 12,
}
#: The capability that each device feature allows.
CAPABILITIES = {
    "f16": 9, "f64": 10, "int64": 11, "int64_atomics": 12, "f32_atomics": 6033, "storage16": 4433,
    "uniform16": 4434, "immediate16": 4435, "subgroup_basic": 61, "subgroup_vote": 62, "subgroup_arithmetic": 63,
    "subgroup_ballot": 64, "subgroup_shuffle": 65, "subgroup_shuffle_relative": 66, "subgroup_quad": 68,
    "integer_dot": 6019, "workgroup_int64_atomics": 12, "workgroup_f32_atomics": 6033,
    "int16": 22, "int8": 39, "storage8": 4448, "cooperative_matrix": 6022, "cooperative_bf16": 5118,
}
# fmt: on

#: The execution mode and the capability of SignedZeroInfNanPreserve and of DenormPreserve.
FLOAT_CONTROLS = {"specials": (4461, 4466), "subnormals": (4459, 4464)}
#: The source extension of a module whose `NoContraction` is there only against reassociation.
MAY_CONTRACT = "loomc_may_contract"
#: That of a module which is wrong unless `Fma` rounds once.
FUSED_FMA = "loomc_fused_fma"

MAGIC = 0x07230203
VERSION_1_3 = 0x00010300
SHADER, LOGICAL, GLSL450, GL_COMPUTE, LOCAL_SIZE = 1, 0, 1, 5, 17
#: The format of the operands of an integer dot product, and the capability that allows it.
PACKED_BYTES, DOT_OF_PACKED_BYTES = 0, 6018

#: Cooperative matrices need Vulkan's memory model. These are its number, its capability, and its scope for a buffer.
VULKAN, VULKAN_MEMORY_MODEL, QUEUE_FAMILY = 3, 5345, 5
#: The memory operand that lets barriers order an access there, and the semantics that make writes reach other caches.
NON_PRIVATE_POINTER, MAKE_AVAILABLE, MAKE_VISIBLE = 0x20, 0x2000, 0x4000
#: The encoding of a 16-bit float that is a bf16, and the capability that allows it.
BFLOAT16, BFLOAT16_TYPE = 0, 5116

SCOPES = {"device": 1, "storage": 1, "workgroup": 2, "subgroup": 3}
ACQUIRE, RELEASE, ACQUIRE_RELEASE = 0x2, 0x4, 0x8
#: The memory semantics bit of each address space.
MEMORY = {"storage": 0x40, "workgroup": 0x100, "handle": 0x800}
