"""One TFLite model on LiteRT's interpreter, on one thread."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from stimloop_capture.engines.stderr_suppression import suppress_stderr
from stimloop_capture.video.frames import Floats, Pixels


class Network:
    """Inputs and outputs are views of the interpreter's tensors. Drop them before the next run."""

    def __init__(self, model: bytes, width_fraction: float = 1) -> None:
        """`width_fraction` narrows the only input of a fully convolutional `model`."""
        with suppress_stderr():
            self._interpreter = interpreter = Interpreter(model_content=model, num_threads=1)
            inputs = interpreter.get_input_details()
            if width_fraction < 1:
                shape = inputs[0]["shape"] * [1, 1, width_fraction, 1]
                interpreter.resize_tensor_input(inputs[0]["index"], shape.astype(int).tolist())
            interpreter.allocate_tensors()
        self._inputs, self._outputs = (
            {tensor["name"]: interpreter.tensor(tensor["index"]) for tensor in tensors}
            for tensors in (inputs, interpreter.get_output_details())
        )
        self.input_names: list[str] = list(self._inputs)

    def get_input(self, name: str) -> Floats:
        return np.asarray(self._inputs[name]()[0])

    def run(self) -> dict[str, Floats]:
        self._interpreter.invoke()
        return {name: output()[0] for name, output in self._outputs.items()}

    def run_on_image(self, rgb: Pixels, input_min: float = 0) -> dict[str, Floats]:
        """Scale `rgb` to the range from `input_min` to 1, and run the model on it."""
        [name] = self.input_names
        np.multiply(rgb, np.float32((1 - input_min) / 255), out=self.get_input(name))
        if input_min:
            self.get_input(name)[:] += input_min
        return self.run()
