"""The builtins for GGUF models. Most take the map that a program has made of the file's header, and do not need it."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

from loomc.frontends.flow.library import Builtin
from loomc.frontends.flow.values import Fault, check_length, counted, expect, whole
from loomc.script import arrays
from loomc.script.context import Host
from loomc.script.files import append, reading_from

if TYPE_CHECKING:
    from loomc.lib.llm._piecewise import Piecewise


class _Models:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._opened: dict[tuple[str, int, int], Piecewise] = {}
        host.at_exit(self._opened.clear)

    def open(self, path: Any) -> Piecewise:
        """A file that has changed is opened again."""
        from loomc.lib.llm._piecewise import Piecewise

        allowed = self._host.permissions.to_read(path)
        with reading_from(path):
            status = allowed.stat()
            if (key := (os.path.realpath(allowed), status.st_size, status.st_mtime_ns)) not in self._opened:
                self._opened[key] = Piecewise(path, lambda: self._host.device)
        return self._opened[key]

    def cache_file(self, path: Any) -> float:
        self.open(path)
        return counted(os.path.getsize(path))

    def load_vocab(self, path: Any) -> list[str]:
        return list(self.open(path).tokens())

    def tokenize(self, path: Any, text: Any) -> list[float]:
        try:
            return list(map(counted, self.open(path).tokenizer.encode(expect(text, str), whole=False)))
        except ModuleNotFoundError as error:
            raise Fault(f"gguf_tokenize needs {error.name}", "run pip install '.[llm]' in a clone of loomc") from None

    def load_tensor(self, path: Any, _: Any, name: Any, row: Any = None) -> list[Any]:
        model = self.open(path)
        tensor = model.tensor(expect(name, str), None if row is None else whole(row))
        check_length(math.prod(tensor.shape))
        return arrays.from_numpy(model.decode(tensor))

    def extract_tensor_raw(self, path: Any, _: Any, name: Any, target: Any) -> float:
        tensor = self.open(path).tensor(expect(name, str))
        append(self._host, target, tensor.read(0, tensor.nbytes).tobytes())
        return counted(tensor.nbytes)

    def matvec(self, path: Any, _: Any, name: Any, x: Any) -> list[Any]:
        return arrays.from_numpy(self.open(path).multiply(expect(name, str), arrays.to_numpy(x)))

    def infer_layer(self, path: Any, _: Any, state: Any, layer: Any, position: Any, context: Any) -> list[Any]:
        numbers = whole(layer), arrays.to_numpy(state), whole(position), whole(context)
        return arrays.from_numpy(self.open(path).run_layer(*numbers))

    def evict_layer(self, path: Any, _: Any, layer: Any) -> float:
        self.open(path).evict(whole(layer))
        return 0.0

    def hint(self, path: Any, _: Any, layer: Any) -> float:
        """The engine's plan says where each layer is kept, and it fetches a streamed one ahead by itself."""
        self.open(path)
        whole(layer)
        return 0.0


def builtins(host: Host) -> dict[str, Builtin]:
    models = _Models(host)
    own = "cache_file load_vocab tokenize load_tensor extract_tensor_raw matvec infer_layer evict_layer"
    return {
        **{f"gguf_{name}": getattr(models, name) for name in own.split()},
        **dict.fromkeys(("gguf_prefetch_layer", "gguf_evict_layer_ram"), models.hint),
        "gguf_prefetch_complete": lambda: 1.0,
    }
