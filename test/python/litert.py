"""Runs .tflite files, and looks inside them."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_CODES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def run_litert(path, inputs, delegates=True):
    """The outputs as real numbers, by name. `inputs` is a dictionary, or the only array."""
    kind = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kind)
    runner = interpreter.get_signature_runner("serving_default")
    ports = runner.get_input_details()
    if not isinstance(inputs, dict):
        inputs = dict(zip(ports, [inputs], strict=True))
    feeds = {}
    for name, values in inputs.items():
        scale, zero = ports[name]["quantization"]
        stored = np.clip(np.rint(values / scale) + zero, -128, 127) if scale else values
        feeds[name] = stored.astype(ports[name]["dtype"])
    results = runner(**feeds)
    for name, port in runner.get_output_details().items():
        scale, zero = port["quantization"]
        if scale:
            results[name] = (results[name].astype(np.float32) - zero) * np.float32(scale)
    return results


def list_ops(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    codes = [_CODES[code.builtinCode] for code in model.operatorCodes]
    return [codes[op.opcodeIndex] for op in model.subgraphs[0].operators]


def list_inner_types(path):
    """The types of all tensors but the inputs and outputs."""
    interpreter = Interpreter(str(path))
    ports = interpreter.get_input_details() + interpreter.get_output_details()
    outer = {port["index"] for port in ports}
    tensors = interpreter.get_tensor_details()
    return {np.dtype(tensor["dtype"]).name for tensor in tensors if tensor["index"] not in outer}


def list_undelegated(path):
    """The ops that XNNPACK leaves to LiteRT's own kernels."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    ops = interpreter._get_ops_details()
    own = [op for op in ops if op["op_name"] != "DELEGATE"]
    makers = {tensor: op for op in own for tensor in op["outputs"]}
    makers |= {t: op for op in ops if op["op_name"] == "DELEGATE" for t in op["outputs"]}
    # The plan is not shown, but it is what leads to the outputs.
    pending, seen = [port["index"] for port in interpreter.get_output_details()], {}
    while pending:
        op = makers.get(pending.pop())
        if op and op["index"] not in seen:
            seen[op["index"]] = op["op_name"]
            pending += list(op["inputs"])
    return sorted(name for name in seen.values() if name != "DELEGATE")
