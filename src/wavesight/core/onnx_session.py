"""The one wrapper around ONNX Runtime sessions."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from wavesight.core.errors import ModelError

LOG_SEVERITY_ERROR = 3


class OnnxSession:
    """An ONNX graph on one CPU thread: small networks gain nothing from more, and links run concurrently.

    Examples
    --------
    >>> OnnxSession(load_model("gestures").read()).run(windows)["activity"]  # doctest: +SKIP
    """

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = LOG_SEVERITY_ERROR
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # The runtime's errors share no base class.
            raise ModelError(f"ONNX Runtime cannot open the model ({error}); train it again") from error
        self.inputs: dict[str, list[int | str]] = {
            node.name: node.shape for node in self._session.get_inputs()
        }
        self.outputs: list[str] = [node.name for node in self._session.get_outputs()]

    def run(self, *arrays: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
        """Return the outputs by name, for float32 inputs given in the graph's order."""
        results = self._session.run(self.outputs, dict(zip(self.inputs, arrays, strict=True)))
        return dict(zip(self.outputs, results, strict=True))

    def run_batched(self, *arrays: NDArray[Any], batch_size: int = 32) -> dict[str, NDArray[np.float32]]:
        """Call `run` in bounded memory; axis 0 of every input and output indexes the samples."""
        batches = [
            self.run(*(np.asarray(array[start : start + batch_size], np.float32) for array in arrays))
            for start in range(0, len(arrays[0]), batch_size)
        ]
        return {name: np.concatenate([outputs[name] for outputs in batches]) for name in self.outputs}
