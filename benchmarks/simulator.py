"""Comparison of the simulator with real clips: `python -m benchmarks.simulator [OUT.png]`.

Only the development subjects of CSI-Bench are shown, since the simulator was tuned on this comparison.
"""

import sys
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import welch

from benchmarks.common import measure_cpu_s, print_table
from tests.support.source_data import read_csibench_clips, read_walks
from wavesight.signal.frames import LAGS_S, measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Scene
from wavesight.simulation.scenes import CHIPS, random_scene, sample_kind
from wavesight.source.features import FEATURES, cues, segment_features

ROUTER = replace(CHIPS["router"], rate_hz=100, jitter=0, loss=0)
PRINTED_FEATURES = (
    "depth_median_db",
    "noise_db",
    "change_20ms_db",
    "shadow_db",
    "depth_flutter_db",
    "depth_swell_db",
)
CLIP_COUNT = 60


def simulate_clips(label, radio):
    for seed in range(CLIP_COUNT):
        kind = sample_kind(label, np.random.default_rng(seed))
        yield render_scene(
            random_scene([kind], room=seed, subject=seed, seed=seed, duration_s=5, radio=radio)
        ).recording


def load_groups():
    """Return (real recordings, simulated recordings) by group name, 5 s each."""
    clips = [clip for clip in read_csibench_clips() if clip.part == "development" and clip.device == "HP"]
    pairs = {
        f"{label}, router": (
            [clip.link for clip in clips if clip.label == label],
            list(simulate_clips(label, ROUTER)),
        )
        for label in ("human", "pet", "fan")
    }
    esp32 = [link[-500:] for name, link in read_walks() if name in ("espectre", "pulse")]
    return pairs | {"human, ESP32": (esp32, list(simulate_clips("human", CHIPS["esp32"])))}


def compute_spectrum_db(link):
    amplitudes = np.abs(link.csi)
    amplitudes /= np.sqrt((amplitudes**2).mean(axis=-1, keepdims=True) + 1e-12)
    frequencies_hz, density = welch(amplitudes.reshape(len(link), -1), 100, nperseg=200, axis=0)
    return frequencies_hz[1:-1], 10 * np.log10(density.mean(axis=1))[1:-1]


def plot_quartiles(axis, x, curves, color, name):
    low, median, high = np.nanpercentile(curves, [25, 50, 75], axis=0)
    axis.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)
    axis.plot(x, median, color=color, label=name)


def main():
    figure, rows = Figure(figsize=(15, 9), layout="constrained"), []
    for axes, (name, sources) in zip(figure.subplots(3, 4).T, load_groups().items(), strict=True):
        for links, origin, color in zip(sources, ("real", "simulated"), ("black", "tab:orange"), strict=True):
            frames, legend = [measure(link) for link in links], f"{origin} ({len(links)})"
            plot_quartiles(
                axes[0], LAGS_S, [clip_frames.acf[20:].mean(axis=0) for clip_frames in frames], color, legend
            )
            plot_quartiles(
                axes[1],
                compute_spectrum_db(links[0])[0],
                [compute_spectrum_db(link)[1] for link in links],
                color,
                legend,
            )
            axes[2].ecdf([np.nanmedian(clip_frames.score) for clip_frames in frames], color=color)
            medians = np.nanmedian([segment_features(cues([clip_frames])) for clip_frames in frames], axis=0)
            rows.append([name, legend, *(f"{medians[FEATURES.index(key)]:.1f}" for key in PRINTED_FEATURES)])
        axes[0].set(title=name, xlabel="Lag (s)", ylabel="ACF, with quartiles", ylim=(-0.2, 1))
        axes[1].set(
            xlabel="Frequency (Hz)", ylabel="Amplitude spectrum (dB/Hz)", xscale="log", ylim=(-55, -15)
        )
        axes[2].set(xlabel="Motion score", ylabel="Cumulative fraction of clips", xlim=(0, 1))
        axes[0].legend()
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "simulator.png", dpi=90)
    print_table("Medians of 5 s clips", ["Mover", "Clips", *PRINTED_FEATURES], rows)

    radios = {"ESP32, 100 Hz": CHIPS["esp32"], "1500 Hz x 224": replace(ROUTER, rate_hz=1500, tones=56)}
    scenes = {name: Scene((Mover(Kind.WALK),), 20, radio=radio) for name, radio in radios.items()}
    rows = [
        [name, round(20 / measure_cpu_s(lambda scene=scene: render_scene(scene)))]
        for name, scene in scenes.items()
    ]
    print_table("Speed of the simulator", ["Link", "Seconds of a walk per CPU second"], rows)


if __name__ == "__main__":
    main()
