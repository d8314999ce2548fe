"""Jitted JAX, on the shared formulas and on optax's."""

import os
from dataclasses import replace

from benchmarks import CACHE
from benchmarks.cases import RARER_OPTIONS, Call, Case, Inputs
from benchmarks.peers.formulas import Formulas, Tensor, Terms

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # or XLA's alarms about slow compilation split the table

import jax
import optax
from jax import numpy as jnp

jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class JaxFormulas(Formulas):
    xp = jnp
    relu = staticmethod(jax.nn.relu)
    sigmoid = staticmethod(jax.nn.sigmoid)

    def logsumexp(self, z: Tensor) -> Tensor:
        return jax.nn.logsumexp(z, self.axis)

    def softmax(self, z: Tensor) -> Tensor:
        return jax.nn.softmax(z, self.axis)

    def log_softmax(self, z: Tensor) -> Tensor:
        return jax.nn.log_softmax(z, self.axis)


def _optax_cross_entropy(z: Tensor, y: Tensor, label_smoothing: float = 0) -> Tensor:
    if label_smoothing:
        y = optax.smooth_labels(jax.nn.one_hot(y, z.shape[-1], dtype=z.dtype), label_smoothing)
    if y.ndim == z.ndim:
        return optax.softmax_cross_entropy(z, y)
    return optax.softmax_cross_entropy_with_integer_labels(z, y)


OPTAX = {
    "mse": optax.squared_error,
    "huber": optax.huber_loss,
    "log_cosh": optax.log_cosh,
    "logistic": optax.sigmoid_binary_cross_entropy,
    "sigmoid_focal": optax.sigmoid_focal_loss,
    "hinge": lambda z, y: optax.hinge_loss(z, 2 * y - 1),
    "softmax_cross_entropy": _optax_cross_entropy,
    "multiclass_hinge": optax.losses.multiclass_hinge_loss,
}


class OptaxFormulas(JaxFormulas):
    def terms(self, z: Tensor, y: Tensor) -> Terms:
        return OPTAX[self.function](z, y, **self.options), None


def jax_jit(case: Case, inputs: Inputs, library: type[Formulas] = JaxFormulas) -> Call:
    """JAX's own copy of the input, always in C order, is made before the timing."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    value = library(case).value
    function = jax.jit(jax.value_and_grad(value) if case.gradient else value)
    z, y, weight = jax.device_put(inputs)

    def call() -> Tensor:
        result = function(z, y, weight)
        (result[-1] if type(result) is tuple else result).block_until_ready()
        return result

    call()
    return call


def jax_dense(case: Case, inputs: Inputs) -> Call | None:
    if case.function != "log_loss":
        return None
    return jax_jit(replace(case, function="dense_log_loss"), inputs)


def optax_jit(case: Case, inputs: Inputs) -> Call | None:
    is_rare = (case.function, case.variant) in RARER_OPTIONS
    covered = case.function in OPTAX and case.axis == -1 and not is_rare
    return jax_jit(case, inputs, OptaxFormulas) if covered else None
