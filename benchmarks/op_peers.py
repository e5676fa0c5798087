"""One quantization op in ONNX Runtime or LiteRT, on one thread, with its buffers bound."""

from collections.abc import Callable
from typing import Any

import flatbuffers
import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
Call = Callable[[], object]

# The element types along each op, from its input to its output.
STAGES = {
    "quantize": ["float32", "int8"],
    "dequantize": ["int8", "float32"],
    "fake_quant": ["float32", "int8", "float32"],
}


def bind_onnx_runtime(op: str, data: Array, scales: Array, axis: int) -> Call:
    stages = STAGES[op]
    nodes = [
        helper.make_node(
            "QuantizeLinear" if result == "int8" else "DequantizeLinear",
            [f"t{index}", "scale", "zero"],
            [f"t{index + 1}"],
            axis=axis,
        )
        for index, result in enumerate(stages[1:])
    ]
    types = {"float32": TensorProto.FLOAT, "int8": TensorProto.INT8}
    first, last = (
        helper.make_tensor_value_info(f"t{index}", types[stages[index]], data.shape)
        for index in (0, len(nodes))
    )
    constants = [
        numpy_helper.from_array(scales, "scale"),
        numpy_helper.from_array(np.zeros(scales.shape, np.int8), "zero"),
    ]
    graph = helper.make_graph(nodes, op, [first], [last], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_cpu_input(first.name, data)
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(data.shape, np.dtype(stages[-1]))
    binding.bind_ortvalue_output(last.name, result)
    return lambda: session.run_with_iobinding(binding)


def _make_flatbuffer(stages: list[str], shape: tuple[int, ...], scales: Array, axis: int) -> bytes:
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
    model.operatorCodes, graph.tensors, graph.operators = [], [], []
    graph.inputs, graph.outputs = [0], [len(stages) - 1]
    for index, dtype in enumerate(stages):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{index}", list(shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if dtype == "int8":
            levels = tensor.quantization = schema.QuantizationParametersT()
            levels.scale, levels.zeroPoint = scales.ravel().tolist(), [0] * scales.size
            levels.quantizedDimension = axis
        graph.tensors.append(tensor)
    for index, result in enumerate(stages[1:]):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        name = "QUANTIZE" if result == "int8" else "DEQUANTIZE"
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex, operator.inputs, operator.outputs = index, [index], [index + 1]
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def bind_litert(op: str, data: Array, scales: Array, axis: int) -> Call:
    """With one scale the op runs in XNNPACK, which takes no other."""
    content = _make_flatbuffer(STAGES[op], data.shape, scales, axis)
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, data)
    ops = [details["op_name"] for details in interpreter._get_ops_details()]
    if scales.size == 1 and "DELEGATE" not in ops:
        raise RuntimeError(f"XNNPACK did not take {op}")
    call: Call = interpreter.invoke
    return call
