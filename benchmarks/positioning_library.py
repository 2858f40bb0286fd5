"""Rebuild the bundled library from simulated sites: python -m benchmarks.positioning_library"""

import numpy as np

from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY
from wavesight.simulation.site import simulate_site
from wavesight.training.position import LabeledSite, train_position

# No benchmark or test uses these seeds.
SEEDS = range(1000, 1012)


def main():
    sites = []
    for seed in SEEDS:
        size_m = tuple(np.random.default_rng(seed).uniform([5, 6], [12, 16]).round(1))
        # Every third site is a low-rate mesh of few radios, with no central access point.
        radios = {"mesh": True, "receivers": 6, "rate_hz": 3.0} if seed % 3 == 0 else {}
        simulated = simulate_site(size_m, duration_s=900, seed=seed, **radios)
        sites.append(LabeledSite.from_simulation(f"simulated-{seed}", simulated))
    card = train_position(sites, BUNDLED_MODELS_DIRECTORY / "position").card
    print(f"{card.training['sub_segments']} sub-segments from {len(sites)} simulated sites")


if __name__ == "__main__":
    main()
