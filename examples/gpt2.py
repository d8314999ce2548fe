"""GPT-2's forward pass in NumPy, up to the last hidden states."""

import copy
import json
from pathlib import Path
from typing import Self

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import fusedloss

MODEL = "distilbert/distilgpt2"

Floats = NDArray[np.float32]


class GPT2:
    def __init__(self, name: str) -> None:
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        self.tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
        weights = load_file(hf_hub_download(name, "model.safetensors"))
        self.weights = {key.removeprefix("transformer."): array for key, array in weights.items()}
        self.context: int = self.config["n_positions"]
        self.embedding: Floats = self.weights["wte.weight"]  # also the output layer's weight

    def quantised(self, bits: int) -> Self:
        """A copy whose layers' matrices are rounded to integers, with a scale for each output."""
        twin = copy.copy(self)
        twin.weights = self.weights.copy()
        for name, matrix in self.weights.items():
            if name.startswith("h.") and matrix.ndim == 2:
                step = abs(matrix).max(0) / (2 ** (bits - 1) - 1)
                twin.weights[name] = np.round(matrix / step) * step
        return twin

    def hidden_states(self, tokens: list[int]) -> Floats:
        """Row i, times the transposed embedding, gives the logits of token i + 1."""
        x = self.embedding[tokens] + self.weights["wpe.weight"][: len(tokens)]
        for layer in range(self.config["n_layer"]):
            x += self._attention(self._norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn")
            x += self._feed_forward(self._norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp")
        return self._norm(x, "ln_f")

    def _attention(self, x: Floats, name: str) -> Floats:
        packed = self._linear(x, f"{name}.c_attn").reshape(len(x), 3, self.config["n_head"], -1)
        query, key, value = packed.transpose(1, 2, 0, 3)
        scores = query / query.shape[-1] ** 0.5 @ key.swapaxes(1, 2)
        scores += np.triu(np.full(scores.shape[1:], -np.inf, x.dtype), 1)  # hides the future
        mixed = fusedloss.softmax(scores) @ value
        return self._linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{name}.c_proj")

    def _feed_forward(self, x: Floats, name: str) -> Floats:
        x = self._linear(x, f"{name}.c_fc")
        gelu = 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
        return self._linear(gelu, f"{name}.c_proj")

    def _norm(self, x: Floats, name: str) -> Floats:
        spread = np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_epsilon"])
        x = (x - x.mean(-1, keepdims=True)) / spread
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _linear(self, x: Floats, name: str) -> Floats:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
