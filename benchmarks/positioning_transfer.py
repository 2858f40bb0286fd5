"""Ohara et al.'s tables on simulated sites, leaving one out: python -m benchmarks.positioning_transfer"""

import numpy as np

from benchmarks.common import print_table
from tests.support.positioning_data import stack_estimates
from wavesight.positioning.library import Library, load_library
from wavesight.positioning.track import locate
from wavesight.positioning.transfer import TRANSFER, find_nearest_sources
from wavesight.simulation.site import simulate_site
from wavesight.training.position import LabeledSite, fit_source_models
from wavesight.training.position_evaluation import score_positions

SITE_SIZES_M = [(11.7, 16.3), (8.4, 12.9), (10.4, 12.3), (7.9, 10.4)]  # Ohara et al.'s four sites.
WALK_S = 1200.0
REPETITION_COUNT = 5


def simulate_walk_pair(size_m, seed):
    """One labeled walk to fit to, and the next one at the same site to score."""
    recording = LabeledSite.from_simulation("site", simulate_site(size_m, duration_s=2 * WALK_S, seed=seed))
    halves = [recording.rssi[recording.rssi.time_s < WALK_S], recording.rssi[recording.rssi.time_s >= WALK_S]]
    return [
        LabeledSite(recording.name, recording.site, half, recording.empty, recording.truth) for half in halves
    ]


def score_methods(first_seed):
    """Return each method's scores at each site."""
    walks = [simulate_walk_pair(size_m, first_seed + site) for site, size_m in enumerate(SITE_SIZES_M)]
    fitted = [fit_source_models(source, source.build_smoother()) for source, _ in walks]
    table = {}
    for site, (_, target) in enumerate(walks):
        smoother, (site_library, crossed) = target.build_smoother(), fitted[site]
        library = Library.concatenate_rows(
            [models for other, (models, _) in enumerate(fitted) if other != site]
        )
        # A sub-segment with too few crossings uses the nearest ones of its own site.
        supervised = find_nearest_sources(smoother.descriptors, site_library)
        for row, segment in enumerate(crossed):
            supervised[segment] = np.array([row])
        tracks = {"supervised": smoother.locate_transferred(site_library, supervised)}
        for letters in ("LSV", "LS", "LV", "SV", "L", "S", "V"):
            sources = find_nearest_sources(smoother.descriptors, library, letters)
            tracks[f"transferred, {letters}"] = smoother.locate_transferred(library, sources)
        rng = np.random.default_rng(first_seed + site)
        random_sources = [
            rng.permutation(len(library))[: TRANSFER.neighbor_count] for _ in smoother.segments.link
        ]
        tracks["random sources"] = smoother.locate_transferred(library, random_sources)
        bundled = load_library()[0]
        tracks["transferred, bundled library"] = smoother.locate_transferred(
            bundled, find_nearest_sources(smoother.descriptors, bundled)
        )
        tracks["default, not adapted"] = target.build_smoother().locate_adaptive(iteration_count=0)
        tracks["default"] = smoother.locate_adaptive()
        tracks["default, no empty recording"] = stack_estimates(locate(target.site, target.rssi))
        tracks["default, live"] = stack_estimates(
            locate(target.site, target.rssi, target.empty, smooth=False)
        )
        for name, estimates_m in tracks.items():
            table.setdefault(name, []).append(
                score_positions(estimates_m, target.interpolate_truth_m(smoother.time_s))
            )
    return table


def main():
    """A few track losses dominate one walk's error, so each size is simulated with several seeds."""
    repetitions = [score_methods(repetition * len(SITE_SIZES_M)) for repetition in range(REPETITION_COUNT)]

    def collect_scores(name, key="mean_error_m"):
        return np.array([[site[key] for site in repetition[name]] for repetition in repetitions])

    rows = []
    for name in repetitions[0]:
        means_m, excess_m = collect_scores(name), collect_scores(name) - collect_scores("supervised")
        excess = f"{excess_m.mean():+.2f} ± {excess_m.std(ddof=1) / np.sqrt(excess_m.size):.2f}"
        by_size = [f"{mean_m:.2f}" for mean_m in [*means_m.mean(axis=0), means_m.mean()]]
        rows.append([name, *by_size, excess, f"{collect_scores(name, 'placed').mean():.0%}"])
    sizes = [f"{width} x {depth} m" for width, depth in SITE_SIZES_M]
    title = f"Simulated: mean error in meters, {REPETITION_COUNT} sites of each size, 20 minutes a site"
    print_table(title, ["Method", *sizes, "Mean", "Above supervised", "Placed"], rows)


if __name__ == "__main__":
    main()
