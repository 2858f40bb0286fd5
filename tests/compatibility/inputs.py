"""Code that both the release and the tests run. The inputs are exact on every machine."""

import numpy as np

import wavesight


def build_activity_windows():
    """Return the arrays of a windows file: two activities that differ in frequency, at two locations."""
    index = np.arange(40)
    activity, location = index % 2, index // 2 % 2
    square_wave = np.arange(64) // (4 + 12 * activity[:, None]) % 2
    profile = np.where(location[:, None], np.arange(8), np.arange(8)[::-1])
    noise = np.random.default_rng(0).integers(0, 3, (40, 8, 64))
    return {
        "amplitude": (40 + 3 * profile[:, :, None] + 9 * square_wave[:, None] + noise).astype(np.uint8),
        "activity": np.array(["wave", "squat"])[activity],
        "location": np.array(["desk", "sofa"])[location],
        "window_s": 2.0,
        "simulated": True,
    }


def build_training_problem():
    """Return a linear network with zero weights, and the inputs, targets and groups to fit it to."""
    import torch

    network = torch.nn.Linear(2, 2)
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    inputs = np.random.default_rng(0).integers(-8, 9, (64, 2)).astype(np.float32)
    return network, inputs, {"side": (inputs[:, 0] > 0).astype(np.int64)}, np.arange(64)


def classify_walk(capture_path, model_path):
    """Return a source model's outputs from 3 s into the walk, clear of the motion detector's onset."""
    link = wavesight.read(capture_path)[0]
    frames = wavesight.measure(link)[80:190]
    if wavesight.load_model(model_path).card.task == "source":
        results = wavesight.SourceClassifier(wavesight.load_source_model(model_path)).feed(frames)
    else:
        results = wavesight.Decider(model_path).feed(frames, link.carrier_hz)
    return [{"t": float(result.t), "source": result.source, **result.evidence()} for result in results]
