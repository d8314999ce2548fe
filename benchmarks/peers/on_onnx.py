"""ONNX Runtime, where it has the operator. It computes no gradients."""

import os
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper

from benchmarks.cases import CROSS_ENTROPY, Array, Call, Case, Inputs

OPSET = 17  # the last in which a reduction's axes are an attribute


def _session(case: Case, feeds: dict[str, Array]) -> onnxruntime.InferenceSession | None:
    operators = {
        "softmax": ("Softmax", {"axis": case.axis}),
        "log_softmax": ("LogSoftmax", {"axis": case.axis}),
        "logsumexp": ("ReduceLogSumExp", {"axes": [case.axis], "keepdims": 0}),
        CROSS_ENTROPY: ("SoftmaxCrossEntropyLoss", {}),
    }
    classes_are_second = case.axis % len(case.shape) == 1
    if case.function not in operators or case.gradient or case.variant:
        return None
    if case.function == CROSS_ENTROPY and not classes_are_second:
        return None

    operator, attributes = operators[case.function]
    arguments = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    result = helper.make_tensor_value_info("result", arguments[0].type.tensor_type.elem_type, None)
    node = helper.make_node(operator, list(feeds), ["result"], **attributes)
    model = helper.make_model_gen_version(
        helper.make_graph([node], operator, arguments, [result]),
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    # Its threads spin between calls, which is its fastest setting. A race waits for them to rest.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if case.is_tiny else os.cpu_count()
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _feeds(inputs: Inputs) -> dict[str, Array]:
    """Its own copy of input that is not in C order is made before the timing."""
    return {name: np.ascontiguousarray(x) for name, x in inputs._asdict().items() if x is not None}


def onnx(case: Case, inputs: Inputs) -> Call | None:
    feeds = _feeds(inputs)
    session = _session(case, feeds)
    return session and (lambda: session.run(["result"], feeds)[0])


def onnx_bound(case: Case, inputs: Inputs) -> Call | None:
    """With its input and a reused output bound beforehand."""
    feeds = _feeds(inputs)
    session = _session(case, feeds)
    if session is None:
        return None
    result, binding = session.run(None, feeds)[0], session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("result", "cpu", 0, result.dtype, result.shape, result.ctypes.data)
    run = partial(session.run_with_iobinding, binding)
    return lambda: (run(), result)[1]
