"""Runs Llama, Mistral, Qwen, Gemma 3 and Phi-3 language models within a memory budget."""

from loomc.lib.llm._generation import Statistics
from loomc.lib.llm._model import Model, load
from loomc.lib.llm._tensors import ModelError

__all__ = ["Model", "ModelError", "Statistics", "load"]
