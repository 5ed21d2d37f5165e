"""How each architecture differs from Llama's. What varies within one, such as its sizes, is in a model's settings."""

from __future__ import annotations

from typing import NamedTuple


class Architecture(NamedTuple):
    #: Whether, in GGUF, a head's elements turn with those half a head away rather than with their neighbours.
    halved: bool = True
    #: Whether the rotary embedding may leave the end of a head as it is.
    partial_rotary: bool = False
    #: Whether each head of the queries and keys is normalised before it turns.
    head_norms: bool = False
    #: Whether the results of attention and of the feed-forward network are normalised before they are added.
    post_norms: bool = False
    #: Whether `ffn_up` has the rows of the gate before its own.
    fused_gate: bool = False
    #: Whether the gate's activation is GELU, in its approximation by tanh, rather than SiLU.
    gelu: bool = False
    #: Whether the embeddings are multiplied by the root of their width.
    scaled_embeddings: bool = False
    #: What Hugging Face's files have taken away from the gains of every norm.
    gain_offset: float = 0.0
    #: Unless a file says otherwise, the last of every so many layers has no sliding window. With 0, all have it.
    window_period: int = 0
    #: The usual rotary base of the layers with a window, if they have an embedding of their own, which is not scaled.
    window_base: float | None = None
    #: The models of so many layers divide scores by the root of width / heads, and GGUF does not record that.
    wide_scaled_layers: int | None = None


#: By their names in GGUF, where the Mistral models before Ministral 3 are `llama`.
ARCHITECTURES = {
    "llama": Architecture(halved=False),
    "mistral3": Architecture(halved=False),
    "qwen2": Architecture(),
    "qwen3": Architecture(head_norms=True),
    "phi3": Architecture(partial_rotary=True, fused_gate=True),
    "gemma3": Architecture(
        head_norms=True,
        post_norms=True,
        gelu=True,
        scaled_embeddings=True,
        gain_offset=1.0,
        window_period=6,
        window_base=10_000.0,
        wide_scaled_layers=62,
    ),
}
