"""Runs Llama and Qwen2 language models within a memory budget. `docs/guides/llm.md` describes it."""

from loomc.lib.llm._generation import Statistics
from loomc.lib.llm._model import Model, load
from loomc.lib.llm._tensors import ModelError

__all__ = ["Model", "ModelError", "Statistics", "load"]
