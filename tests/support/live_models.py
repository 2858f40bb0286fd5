"""Simulated sites and constant models for the `[position]` and `[activity]` settings."""

import numpy as np
import pytest

from wavesight.activity.windows import compute_envelope
from wavesight.core.model_directory import GRAPH_FILE_NAME, ModelCard, save_model
from wavesight.core.recording import Recording
from wavesight.io.export import write
from wavesight.simulation.site import simulate_site


def create_site_settings(directory, duration_s=30):
    """A simulated floor whose links are replayed from files; an area late in the walk is restricted."""
    site = simulate_site(duration_s=duration_s, receivers=8, seed=1)
    site.save(directory)
    x_m, y_m = float(site.truth["x_m"][-50]), float(site.truth["y_m"][-50])
    with (directory / "site.toml").open("a") as file:
        file.write(f"[zones.vault]\ncorners = {[[x_m - 1.5, y_m - 1.5], [x_m + 1.5, y_m + 1.5]]}\n")
        file.write("restricted = true\n")
    links = {}
    for index, rx in enumerate(np.unique(site.rssi["rx"])):
        rows = site.rssi["rx"] == rx
        csi = np.random.default_rng(index).normal(20, 0.3, (rows.sum(), 16))
        time_s = site.rssi["time_s"][rows] + 1000 * index  # Each receiver has its own clock.
        write(
            Recording(csi, time_s, 2.412e9, rssi_dbm=site.rssi["rssi_dbm"][rows], simulated=True),
            directory / f"{rx}.npz",
        )
        links[rx] = {"source": f"replay:{directory / rx}.npz", "zone": "floor", "tx": "ap", "rx": rx}
    return site, {
        "links": links,
        "position": {"site": directory / "site.toml", "empty": directory / "empty.csv"},
    }


def create_constant_activity_model(directory, activity_logits, channels=52, link=None, threshold=0.06):
    """An activity model that gives constant logits, with the location "stairs"."""
    parser = pytest.importorskip("onnx.parser")
    graph = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        fixed (float[n, {channels}, 64] x) => (float[1, 2] activity, float[1, 2] location) {{
            activity = Constant <value = float[1, 2] {{{activity_logits}}}> ()
            location = Constant <value = float[1, 2] {{0, 9}}> ()
        }}""")
    step_count = len(compute_envelope(np.ones((channels, 64), np.float32)))
    card = ModelCard(
        "activity",
        labels={"activity": ["Fall", "wave"], "location": ["bed", "stairs"]},
        input={"kind": "amplitude", "channels": channels, "steps": 64, "window_s": 2.0, "link": link},
        settings={
            "trigger": {"weights": [1 / step_count] * step_count, "threshold": threshold},
            "min_confidence": {"activity": 0.8, "location": 0.8},
        },
    )
    return {"model": save_model(directory / "model", card, {GRAPH_FILE_NAME: graph.SerializeToString()}).path}
