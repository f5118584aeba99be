"""Makes the landmark network cheaper to run, by editing its TFLite graph.

This is the only module that uses LiteRT's generated schema, which is not a stable API. The engine
falls back to the original network if anything here raises.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_PART_TENSORS = (
    ([0], [219, 229, 232]),
    ([232], [254, 257]),
    ([219, 229, 254, 257], [298, 337, 339, 342]),
)
"""Each part's input and output indices in the one file that `weights.SHA256` allows. 219, 229 and
254 are the heatmap's skip connections. The segmentation mask is left out."""
_EIGHT_BIT_GRIDS = (8, 16)
"""The wide middle layers. In 8 bits they save a fifth of the time and move landmarks by 0.2% of
torso length at the median; the other layers save little and move them four times as far."""
_PER_CHANNEL_VERSION = 12


def optimize_landmarker(model_bytes: bytes) -> list[bytes]:
    """Return the stem, the middle and the head. Each input has the name of an earlier output."""
    return [_extract_subgraph(model_bytes, *tensors) for tensors in _PART_TENSORS]


def _extract_subgraph(model_bytes: bytes, inputs: list[int], outputs: list[int]) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(model_bytes, 0)
    graph = model.subgraphs[0]
    graph.inputs, graph.outputs = inputs, outputs
    model.signatureDefs = model.metadata = None  # They describe the original inputs and outputs.
    _dequantize_weights(model, graph)
    _prune_unused_operators(model, graph)
    _quantize_to_int8(model, graph)
    builder = flatbuffers.Builder(len(model_bytes))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _find_operators(model: Any, graph: Any, code: int) -> list[Any]:
    codes = [max(entry.builtinCode, entry.deprecatedBuiltinCode) for entry in model.operatorCodes]
    return [operator for operator in graph.operators if codes[operator.opcodeIndex] == code]


def _read_tensor(model: Any, tensor: Any, dtype: type) -> Any:
    return np.frombuffer(bytes(model.buffers[tensor.buffer].data), dtype)


def _dequantize_weights(model: Any, graph: Any) -> None:
    """Fold each float16 constant and its DEQUANTIZE operator into a float32 constant."""
    for operator in _find_operators(model, graph, schema.BuiltinOperator.DEQUANTIZE):
        buffer = schema.BufferT()
        stored = _read_tensor(model, graph.tensors[operator.inputs[0]], np.float16)
        buffer.data = stored.astype(np.float32).view(np.uint8)
        graph.tensors[operator.outputs[0]].buffer = len(model.buffers)
        model.buffers.append(buffer)
        graph.operators.remove(operator)


def _prune_unused_operators(model: Any, graph: Any) -> None:
    required_tensors, retained_operators = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if required_tensors.intersection(operator.outputs).difference(graph.inputs):
            required_tensors.update(operator.inputs)
            retained_operators.append(operator)
    graph.operators = retained_operators[::-1]
    for index, tensor in enumerate(graph.tensors):
        if index not in required_tensors:
            model.buffers[tensor.buffer].data = None


def _quantize_to_int8(model: Any, graph: Any) -> None:
    """Replace 1×1 convolutions with int8 matrix products, whose input is scaled per pixel."""
    fully_connected = schema.OperatorCodeT()
    fully_connected.builtinCode = fully_connected.deprecatedBuiltinCode = (
        schema.BuiltinOperator.FULLY_CONNECTED
    )
    fully_connected.version = _PER_CHANNEL_VERSION
    model.operatorCodes.append(fully_connected)
    for operator in _find_operators(model, graph, schema.BuiltinOperator.CONV_2D):
        kernel = graph.tensors[operator.inputs[1]]
        outputs, height, width, inputs = kernel.shape
        if (
            height * width > 1
            or graph.tensors[operator.outputs[0]].shape[1] not in _EIGHT_BIT_GRIDS
        ):
            continue
        weights = _read_tensor(model, kernel, np.float32).reshape(outputs, inputs)
        scales = np.maximum(np.abs(weights).max(axis=1), 1e-8) / 127
        rounded = np.round(weights / scales[:, None]).astype(np.int8)
        model.buffers[kernel.buffer].data = rounded.ravel().view(np.uint8)
        kernel.shape, kernel.type = [outputs, inputs], schema.TensorType.INT8
        kernel.quantization = schema.QuantizationParametersT()
        kernel.quantization.scale = scales
        kernel.quantization.zeroPoint = np.zeros(outputs, np.int64)

        options = schema.FullyConnectedOptionsT()
        options.fusedActivationFunction = operator.builtinOptions.fusedActivationFunction
        options.keepNumDims = options.asymmetricQuantizeInputs = True
        operator.builtinOptions = options
        operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        operator.opcodeIndex = len(model.operatorCodes) - 1
