"""Non-causal tracking of a whole recording, with the stages of a `Tracker`."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from wavesight.core.arrays import Float32Array, Float64Array, Int64Array
from wavesight.core.errors import InputError
from wavesight.positioning.library import Library, SegmentDescriptors
from wavesight.positioning.particles import FILTER, ParticleFilter, estimate_position, sample_paths
from wavesight.positioning.presence import PRESENCE
from wavesight.positioning.samples import Samples
from wavesight.positioning.segments import Segments, compute_log_variances, describe_segments, split_links
from wavesight.positioning.tracker import TRACKING, Tracker, make_no_samples_error
from wavesight.positioning.transfer import TransferredModel

# Paths are sampled in blocks to bound memory; frames beyond the lookahead have negligible influence.
BLOCK_FRAME_COUNT, LOOKAHEAD_FRAME_COUNT = 2000, 100

type LikelihoodFunction = Callable[[int], Float32Array]


class Smoother:
    """One recording's frame times and link features, and the indices of the frames with a person present."""

    def __init__(self, tracker: Tracker, samples: Samples) -> None:
        self.tracker, self.samples = tracker, samples
        calibrated_count = len(tracker.baseline.amplitude)
        frames = tracker.assemble_frames(samples)
        if len(tracker.streams) > calibrated_count:
            missing_count = tracker.baseline.calibrate_streams(frames, empty=False)
            frames, total_count = tracker.assemble_frames(samples), calibrated_count + missing_count
            if calibrated_count:
                tracker.streams.notices.append(
                    f"the empty-room recording lacks {missing_count} of the {total_count} "
                    "streams (tx, rx and channel); their baseline is estimated from the data"
                )
        self._features: list[Float64Array] = []
        times_s, detections_s = [], []
        for frame in frames:
            self._features.append(tracker.response.extract_features(tracker.presence.process_frame(frame)))
            times_s.append(frame.time_s)
            if tracker.presence.last_detection_s == frame.time_s:
                detections_s.append(frame.time_s)
        if not times_s:
            raise make_no_samples_error("the RSSI recording", tracker.pop_notices())
        if np.ptp(samples.time_s) == 0 and len(samples) > 2 * len(tracker.streams):
            raise InputError("every RSSI sample has the same time_s; a spreadsheet may have rounded it")
        self.time_s = np.array(times_s)
        if len(times_s) > 1 and (interval_s := np.median(np.diff(self.time_s))) > PRESENCE.hold_s:
            raise InputError(
                f"the median sample interval must be at most {PRESENCE.hold_s:g} s, got {interval_s:g}; "
                "check that time_s is in seconds"
            )
        if tracker.presence.present:
            detections_s.append(times_s[-1])
        bounds_s = np.array([-np.inf, *detections_s, np.inf])
        next_indices = np.searchsorted(bounds_s, self.time_s)
        since_s, until_s = self.time_s - bounds_s[next_indices - 1], bounds_s[next_indices] - self.time_s
        is_bridged = since_s + until_s < TRACKING.max_bridged_gap_s
        is_adjacent = np.minimum(since_s, until_s) <= TRACKING.presence_margin_s
        self.present_frames = np.flatnonzero(is_bridged | is_adjacent)

    @cached_property
    def segments(self) -> Segments:
        """The links, split at walls."""
        return split_links(self.tracker.site, self.tracker.streams.links)

    @cached_property
    def log_variance(self) -> Float64Array:
        """The log of the RSSI variance, (frame, link)."""
        frames = self.tracker.assemble_frames(self.samples)
        return compute_log_variances(frames, self.tracker.streams.link_indices)

    @cached_property
    def descriptors(self) -> SegmentDescriptors:
        """The descriptors of `segments`."""
        return describe_segments(self.segments, self.tracker.baseline, self.log_variance)

    def fit_response(self, frames: Int64Array, positions_m: Float64Array | Float32Array) -> None:
        """Fit the response model to `frames`, given (frame, hypothesis, 2) positions of the person."""
        response = self.tracker.response
        steps_s = np.minimum(np.diff(self.time_s, prepend=self.time_s[0] - 1), FILTER.max_step_s)
        response.decay_observations()
        for frame, cells in zip(frames, self.tracker.grid.find_cells(positions_m), strict=True):
            response.add_observation(self._features[frame], cells, steps_s[frame])
        response.fit_weights()

    def locate_adaptive(self, iteration_count: int = TRACKING.iteration_count) -> Float64Array:
        """Alternate tracking and fitting; return (frame, 3) x, y and uncertainty, NaN where absent."""

        def compute_log_likelihood(frame: int) -> Float32Array:
            return self.tracker.response.compute_log_likelihood(self._features[frame])

        if len(frames := self.present_frames[: TRACKING.max_training_frame_count]):
            self.tracker.response.select_prior([self._features[frame] for frame in frames])
            for _ in range(iteration_count):
                blocks = self._sample_path_blocks(frames, compute_log_likelihood, FILTER.path_count // 2)
                self.fit_response(frames, np.concatenate(list(blocks))[..., :2] + self.tracker.grid.min_m)
        return self._estimate_positions(compute_log_likelihood)

    def locate_transferred(self, library: Library, sources: list[Int64Array]) -> Float64Array:
        """Track by Ohara et al.'s method, with the rows `sources` of `library` for each sub-segment."""
        model = TransferredModel(self.tracker.grid, self.segments, self.log_variance, library, sources)
        return self._estimate_positions(model.compute_log_likelihood)

    def _estimate_positions(self, likelihood: LikelihoodFunction) -> Float64Array:
        estimates_m = np.full((len(self.time_s), 3), np.nan)
        blocks = self._sample_path_blocks(self.present_frames, likelihood, FILTER.path_count)
        for frame, states in zip(
            self.present_frames, (row for block in blocks for row in block), strict=True
        ):
            estimates_m[frame] = estimate_position(self.tracker.grid, states)
        return estimates_m

    def _sample_path_blocks(
        self, frames: Int64Array, likelihood: LikelihoodFunction, path_count: int
    ) -> Iterator[Float32Array]:
        particle_filter, rng = ParticleFilter(self.tracker.grid, PRESENCE.hold_s), np.random.default_rng(0)
        for run in np.split(frames, np.flatnonzero(np.diff(self.time_s[frames]) >= PRESENCE.hold_s) + 1):
            buffer: list[Float32Array] = []
            for stop, frame in enumerate(run, start=1):
                buffer.append(particle_filter.update_particles(self.time_s[frame], likelihood(frame)))
                if stop == len(run) or len(buffer) == BLOCK_FRAME_COUNT + LOOKAHEAD_FRAME_COUNT:
                    final_count = len(buffer) if stop == len(run) else BLOCK_FRAME_COUNT
                    time_s = self.time_s[run[stop - len(buffer) : stop]]
                    uniforms = rng.random((len(buffer), path_count))
                    yield sample_paths(np.array(buffer), time_s, uniforms)[:final_count]
                    buffer = buffer[final_count:]
