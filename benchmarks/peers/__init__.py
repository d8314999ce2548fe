"""The other ways to compute a case. Each library is imported only when it races."""

from importlib import import_module

from benchmarks.cases import Call, Case, Inputs

# Each peer is the function of its name in this module.
PEERS = {
    "reference": "on_numpy",
    "numpy": "on_numpy",
    "scipy": "on_numpy",
    "sklearn": "on_numpy",
    "torch_eager": "on_torch",
    "torch_compiled": "on_torch",
    "jax_jit": "on_jax",
    "optax_jit": "on_jax",
    "torch_dense": "on_torch",
    "jax_dense": "on_jax",
    "onnx": "on_onnx",
    "onnx_bound": "on_onnx",
}


def prepare(peer: str, case: Case, inputs: Inputs) -> Call | None:
    """Return the peer's call, compiled and with its input in place, or None if it has none."""
    module = import_module(f"{__name__}.{PEERS[peer]}")
    return getattr(module, peer)(case, inputs)
