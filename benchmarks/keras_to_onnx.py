"""Spells the layers of Keras's image networks as ONNX nodes, for ONNX Runtime to quantize."""

from typing import Any

import keras
import numpy as np
import onnx


class OnnxWriter:
    """Spells the layers of a Keras network as ONNX nodes on NCHW tensors."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # The tensor behind each layer, and the padding that its user must add.
        self.tensors: dict[str, tuple[str, list[int]]] = {}

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    onnx.numpy_helper.from_array(np.float32(value), f"c{len(self.constants)}")
                )
                value = self.constants[-1].name
            names.append(value)
        result = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, names, [result], result, **attributes))
        return result

    def convolution(self, layer: Any, x: str, pads: list[int]) -> str:
        kernel = layer.kernel.numpy()
        depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
        if layer.padding == "same":
            size, taps, stride = layer.input.shape[1], kernel.shape[0], layer.strides[0]
            total = max(0, (-(-size // stride) - 1) * stride + taps - size)
            pads = 2 * [total // 2] + 2 * [total - total // 2]
        weights = kernel.transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))
        bias = [layer.bias.numpy()] if layer.use_bias else []
        groups = kernel.shape[2] if depthwise else 1
        return self.node("Conv", x, weights, *bias, strides=layer.strides, pads=pads, group=groups)

    def activation(self, function: Any, x: str) -> str:
        name = function.__name__
        if name == "silu":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if name == "linear":
            return x
        return self.node({"relu": "Relu", "sigmoid": "Sigmoid", "hard_silu": "HardSwish"}[name], x)

    def add(self, node: Any) -> None:
        layer, kind = node.operation, type(node.operation).__name__
        sources = [self.tensors[tensor.name] for tensor in node.input_tensors]
        (x, pads), pending = sources[0], [0] * 4
        operands = [name for name, _ in sources]
        if kind in ("Conv2D", "DepthwiseConv2D"):
            x = self.activation(layer.activation, self.convolution(layer, x, pads))
        elif kind == "BatchNormalization":
            x = self.node(kind, x, *layer.get_weights(), epsilon=layer.epsilon)
        elif kind == "ZeroPadding2D":
            (top, bottom), (left, right) = layer.padding
            pending = [top, left, bottom, right]
        elif kind in ("MaxPooling2D", "AveragePooling2D"):
            window = {"kernel_shape": layer.pool_size, "strides": layer.strides, "pads": pads}
            x = self.node(kind.removesuffix("ing2D"), x, **window)
        elif kind == "ReLU":
            x = (
                self.node("Clip", x, 0, layer.max_value)
                if layer.max_value
                else self.node("Relu", x)
            )
        elif kind == "Activation":
            x = self.activation(layer.activation, x)
        elif kind in ("Add", "Multiply"):
            numbers = [word for word in node.arguments.args if isinstance(word, float)]
            x = self.node(kind[:3], *operands, *numbers)
        elif kind == "Concatenate":
            x = self.node("Concat", *operands, axis=1)
        elif kind == "GlobalAveragePooling2D":
            x = self.node("GlobalAveragePool", x)
        elif kind == "Dense":
            x = self.node("Gemm", self.node("Flatten", x), *layer.get_weights())
        elif kind == "Rescaling":
            x = self.node("Add", self.node("Mul", x, layer.scale), layer.offset)
        elif kind in ("Reshape", "Flatten"):
            x = self.node("Flatten", x) if len(layer.output.shape) == 2 else x
        # A normalization that has seen no data changes nothing.
        elif kind not in ("Dropout", "Normalization"):
            raise NotImplementedError(kind)
        self.tensors[node.output_tensors[0].name] = (x, pending)

    def convert(self, model: Any) -> Any:
        channels_first = self.node("Transpose", "images", perm=[0, 3, 1, 2])
        self.tensors[model.inputs[0].name] = (channels_first, [0] * 4)
        for operation in model.operations[1:]:
            self.add(operation._inbound_nodes[0])
        describe, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
        output = describe(self.tensors[model.outputs[0].name][0], real, [1, 1000])
        shape = [1, *model.input_shape[1:]]
        graph = onnx.helper.make_graph(
            self.nodes, model.name, [describe("images", real, shape)], [output], self.constants
        )
        opset = onnx.helper.make_opsetid("", 17)
        return onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)
