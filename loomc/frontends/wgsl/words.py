"""The names that WGSL gives a meaning, or keeps for itself."""

from __future__ import annotations

import re

from loomc.frontends.typed.terms import TYPE_GENERATORS, named_types
from loomc.ir import F16, F32, I32, U32, handles, subgroup_matrices

TYPES = named_types(f=F32, h=F16, i=I32, u=U32)
#: Types that take a template list, and whose constructors can do without one.
INFERABLE = {"array", *TYPE_GENERATORS}
GENERATORS = INFERABLE | {"atomic", "ptr", *handles.TEMPLATES, *subgroup_matrices.NAMES}

SPACES = {space: space for space in ("function", "private", "workgroup", "uniform", "storage", "immediate")}
SPACES["push_constant"] = "immediate"

SUBGROUP_MATRIX = "chromium_experimental_subgroup_matrix"
#: f64 and the 64-bit integers need no directive, but these are accepted for them.
EXTENSIONS = {"f16", "subgroups", "f64", "int64", SUBGROUP_MATRIX}
GRAPHICS_EXTENSIONS = {"clip_distances", "dual_source_blending", "primitive_index", "wgpu_mesh_shader"}
LANGUAGE_FEATURES = {
    "readonly_and_readwrite_storage_textures",
    "packed_4x8_integer_dot_product",
    "unrestricted_pointer_parameters",
    "pointer_composite_access",
    "uniform_buffer_standard_layout",
    "subgroup_id",
    "subgroup_uniformity",
    "texture_and_sampler_let",
    "texture_formats_tier1",
    "immediate_address_space",
    "swizzle_assignment",
    "linear_indexing",
}

GRAPHICS_STAGES = ("vertex", "fragment", "mesh", "task")
#: The predeclared functions that only fragment shaders may call.
GRAPHICS_NAMES = re.compile(r"textureSample(Bias|Compare)?|(dpdx|dpdy|fwidth)(Coarse|Fine)?")
#: Those that compute shaders may use on some hosts, and that loomc lacks.
UNSUPPORTED_NAMES = re.compile(r"texture_external|textureAtomic[A-Z]\w*|binding_array|acceleration_structure")

#: What to write for names from other shading languages.
FOREIGN = {"float": "f32", "double": "f64", "half": "f16", "int": "i32", "uint": "u32", "lerp": "mix"}
FOREIGN |= {"barrier": "workgroupBarrier", "rsqrt": "inverseSqrt", "frac": "fract", "mod": "%", "fmod": "%"}
