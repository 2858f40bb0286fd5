"""The training loop, ONNX export and compression. Only this package imports torch."""

from importlib.util import find_spec

from wavesight.core.errors import WavesightError

if find_spec("torch") is None:
    raise WavesightError("training a network needs PyTorch; in the checkout run: pip install '.[train]'")
