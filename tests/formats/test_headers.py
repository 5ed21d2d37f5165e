"""The readers of headers, against the files that the formats' own packages write."""

import io
import json

import gguf as reference
import numpy as np
import pytest

from loomc.formats import gguf, npy, safetensors
from loomc.formats.files import TensorInfo


def test_gguf_has_the_types_of_its_own_package():
    sizes = {kind.name: (kind.value, *size) for kind, size in reference.GGML_QUANT_SIZES.items()}
    assert {name: block[:3] for name, block in gguf.BLOCK_TYPES.items()}.items() <= sizes.items()
    assert {name: size[0] for name, size in sizes.items()} == {name: code for code, name in gguf._TYPE_NAMES.items()}


def test_a_gguf_header_is_read_whole_or_refused(tmp_path):
    writer = reference.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_array("words", ["a", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_bool("flag", True)
    writer.add_tensor("x", values := np.arange(6, dtype=np.float16).reshape(2, 3))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    raw = (tmp_path / "m.gguf").read_bytes()
    metadata, tensors = gguf.read_header(io.BytesIO(raw))
    assert [metadata[key] for key in ("words", "nested", "flag")] == [["a", "é"], [[1, 2], [3]], True]
    assert tensors == [TensorInfo("x", "F16", (2, 3), raw.index(values.tobytes()))]
    for size in range(tensors[0].offset - 64):
        with pytest.raises(ValueError, match="cut short"):
            gguf.read_header(io.BytesIO(raw[:size]))


def test_safetensors_entries_are_checked():
    def read(**entry):
        text = json.dumps({"__metadata__": {}, "x": {"dtype": "BF16", "shape": [3], "data_offsets": [2, 8], **entry}})
        return safetensors.read_header(io.BytesIO((128).to_bytes(8, "little") + text.encode().ljust(128)))

    assert read() == [TensorInfo("x", "BF16", (3,), 138)]
    for entry in ({"shape": [4]}, {"shape": [-3]}, {"shape": 3}, {"dtype": None}, {"data_offsets": [0]}):
        with pytest.raises(ValueError, match="'x'"):
            read(**entry)


def test_an_npy_header_may_name_fields_in_any_script():
    values = np.ones((2, 1), [("größe→", "<f4")])
    raw = npy.header(values.shape, values.dtype) + values.tobytes()
    assert npy.read_header(io.BytesIO(raw)) == ((2, 1), False, values.dtype)
    assert np.array_equal(np.load(io.BytesIO(raw)), values)
