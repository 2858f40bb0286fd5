"""The default alarm: `python -m benchmarks.intrusion [real] [simulated] [pets] [cost] [demo]`."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import wavesight
from benchmarks.common import measure_cpu_s, print_table
from benchmarks.source import format_proportion
from tests.support.intrusion_data import decimate_link, raises_intrusion, read_empty_links, read_looped_clips
from tests.support.source_data import read_walks
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, load_model
from wavesight.core.proportion import compute_proportion
from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY, IntrusionRule
from wavesight.intrusion.decider import Decider
from wavesight.intrusion.model import load_default_model
from wavesight.intrusion.network import SEGMENT_OUTPUT, STATE_INPUT, NetworkModel
from wavesight.signal.frames import FrontEnd, measure
from wavesight.simulation.render import render_scene
from wavesight.simulation.scene import Kind, Mover, Radio, Scene
from wavesight.simulation.scenes import make_home_scene, random_sequence
from wavesight.training.clips import CLIPS_PER_ROOM, FIRST_TEST_INDEX

IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
SENSITIVITIES = [step / 20 for step in range(21)]
RATES_HZ = (10, 20, 33, 50, 100, 200)
PAPER_RADIO = Radio(
    5.8e9, 1500, rx=2, tx=2, tones=56, bandwidth_hz=40e6, snr_db=30, ripple_db=-50, full_scale=200
)
DEFAULT_MODEL_NAME = "SVM and network (default)"
VISIT_COLUMNS = ["Detected %", "People", "False alarms %", "Other visits", "Median s to alarm"]
VISIT_SCENE_S = 40.0
ALARM_TOLERANCE_S = 2.0  # An alarm this long after a visit is still attributed to it.
PET_ACTIVE_HOURS = 4  # Assumed daily duration of a pet's motion.


class StatelessNetwork(NetworkModel):
    """Wi-IntruNet's segment output, without the LSTM."""

    def compute_logits(self, feature_map, state):
        zero_state = np.zeros((1, *self.session.inputs[STATE_INPUT][1:]), np.float32)
        return self.session.run(feature_map[np.newaxis], zero_state)[SEGMENT_OUTPUT][0], None


class Visit(NamedTuple):
    """One mover's interval. `has_motion` is whether the motion detector fired during it."""

    mover: Mover
    has_motion: bool
    alarm_latency_s: float | None


def load_models():
    """Return the default model and its ablations, by name."""
    svm, network = load_default_model().base.members
    return {
        DEFAULT_MODEL_NAME: load_default_model(),
        "Network": network,
        "Network without the LSTM": StatelessNetwork(load_model(BUNDLED_MODELS_DIRECTORY / "intrusion")),
        "SVM and HMM": svm,
    }


def format_rate(flags):
    """Format the fraction of true `flags`, with its interval."""
    return format_proportion(compute_proportion(sum(flags), len(flags)))


def format_count(flags):
    """Format the number of true `flags`."""
    return f"{sum(flags)} of {len(flags)}" if flags else "-"


def replay_alarm(decisions, sensitivity):
    """Return whether the decisions' observations raise an intrusion at `sensitivity`."""
    rule = IntrusionRule(sensitivity)
    return any(rule.update(decision.observation) for decision in decisions)


def report_recordings(walk_links, empty_links):
    """Print the intrusions of walks and empty rooms, by data set and by packet rate."""
    by_walk, by_empty_file = defaultdict(list), defaultdict(lambda: defaultdict(bool))
    for data_set, link in walk_links:
        by_walk[data_set].append(raises_intrusion(link))
    for data_set, file, link in empty_links:
        by_empty_file[data_set][file] |= raises_intrusion(link)
    rows = [
        [data_set, format_count(by_walk[data_set]), format_count(by_empty_file[data_set].values())]
        for data_set in sorted({*by_walk, *by_empty_file})
    ]
    print_table("Recordings that raise an intrusion, real", ["Set", "Walking", "Empty, any link"], rows)

    rows = []
    for rate_hz in RATES_HZ:
        groups = ([decimate_link(link, rate_hz) for *_, link in group] for group in (walk_links, empty_links))
        rows.append(
            [rate_hz, *(format_count([raises_intrusion(link) for link in group if link]) for group in groups)]
        )
    print_table("The same, decimated and with no carrier, real", ["Packets/s", "Walking", "Empty"], rows)


def summarize_clips(clip_decisions, sensitivity=DEFAULT_SENSITIVITY, summarize_flags=format_rate):
    """Summarize the alarms of (clip, decisions) pairs: for people, then for other sources."""
    flags = {True: [], False: []}
    for clip, decisions in clip_decisions:
        flags[clip.label == "human"].append(replay_alarm(decisions, sensitivity))
    return [summarize_flags(group) for group in flags.values()]


def report_real(development_only):
    """Print the tables on real data, and plot the sensitivity curve."""
    walk_links, empty_links, models = list(read_walks()), list(read_empty_links()), load_models()
    report_recordings(walk_links, empty_links)
    clips = [clip for clip in read_looped_clips() if clip.part != "test" or not development_only]
    clip_frames = [(clip, measure(clip.link)) for clip in clips]
    walk_frames = [(measure(link), link.carrier_hz) for _, link in walk_links]
    clip_decisions, walk_decisions = {}, {}
    for name, model in models.items():
        clip_decisions[name] = [(clip, Decider(model).feed(frames)) for clip, frames in clip_frames]
        walk_decisions[name] = [Decider(model).feed(*pair) for pair in walk_frames]

    def select_clips(model_name, subset):
        return [
            pair for pair in clip_decisions[model_name] if subset in ("all", pair[0].part, pair[0].device)
        ]

    def count_alarms(model_name, subset, sensitivity):
        walk_flags = [replay_alarm(decisions, sensitivity) for decisions in walk_decisions[model_name]]
        return [
            format_count(walk_flags),
            *summarize_clips(select_clips(model_name, subset), sensitivity, format_count),
        ]

    rows = [
        [subset, *summarize_clips(pairs), *summarize_clips(pairs, summarize_flags=format_count)]
        for subset in ("all", "development", "test", "HP", "ESP32")
        if (pairs := select_clips(DEFAULT_MODEL_NAME, subset))
    ]
    # A loop of 20 s ends about when the rule's timeout does, so longer ones check that waiting gains nothing.
    long_clips = [clip for clip in read_looped_clips(4) if clip.part != "test" or not development_only]
    long_pairs = [(clip, Decider().feed(measure(clip.link))) for clip in long_clips]
    for device in ("HP", "ESP32"):
        pairs = [pair for pair in long_pairs if pair[0].device == device]
        counts = summarize_clips(pairs, summarize_flags=format_count)
        rows.append([f"{device}, looped to 40 s", *summarize_clips(pairs), *counts])
    header = ["Clips", "People %", "Others %", "People", "Others"]
    print_table("CSI-Bench clips that raise an intrusion, real", header, rows)

    header = ["Walking", "CSI-Bench people", "CSI-Bench others"]
    rows = [[name, *count_alarms(name, "development", DEFAULT_SENSITIVITY)] for name in models]
    print_table("By model, on development subjects, real", ["Model", *header], rows)
    empty_decisions = [Decider().feed(measure(link), link.carrier_hz) for *_, link in empty_links]
    rows = [
        [
            sensitivity,
            *count_alarms(DEFAULT_MODEL_NAME, "all", sensitivity),
            sum(replay_alarm(decisions, sensitivity) for decisions in empty_decisions),
        ]
        for sensitivity in SENSITIVITIES[::5]
    ]
    print_table("By sensitivity, real", ["Sensitivity", *header, "Empty links"], rows)
    plot_sensitivity_curve(clip_decisions[DEFAULT_MODEL_NAME], walk_decisions[DEFAULT_MODEL_NAME])


def plot_sensitivity_curve(clip_decisions, walk_decisions):
    """Write the manual's figure of miss rate against false alarm rate."""
    clip_rates = [summarize_clips(clip_decisions, level, np.mean) for level in SENSITIVITIES]
    recall, false_alarms = 100 * np.transpose(clip_rates)
    walk_flags = [[replay_alarm(decisions, level) for decisions in walk_decisions] for level in SENSITIVITIES]
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(false_alarms, 100 - recall, ".-", label="CSI-Bench's people (5 s clips, many faint)")
    walk_misses = 100 - 100 * np.mean(walk_flags, axis=1)
    axes.plot(false_alarms, walk_misses, ".-", label="Walking recordings of four other sets")
    for index in range(0, len(SENSITIVITIES), 5):
        text = f"{SENSITIVITIES[index]:g}" + " (default)" * (SENSITIVITIES[index] == DEFAULT_SENSITIVITY)
        axes.annotate(text, (false_alarms[index], 100 - recall[index]), (4, 6), textcoords="offset points")
    axes.set(xlabel="False alarms: CSI-Bench's pet, robot and fan clips, %", ylabel="People missed, %")
    axes.set(title="Real recordings, by --sensitivity", ylim=(-3, 100))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(IMAGE_DIRECTORY / "intrusion-curve.png", dpi=110)


def make_visit_scenes(subjects, count, *, training_room_count, radio=None):
    """Yield sequences in unseen rooms; even rooms have a person.

    `subjects` is ``seen`` in training, ``unseen``, or ``coexisting``: unseen, with overlapping visits.
    """
    for room in range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + count):
        subject = (room % training_room_count if subjects == "seen" else room) * CLIPS_PER_ROOM
        yield random_sequence(
            room=room, subject=subject, seed=room, person=room % 2 == 0, duration_s=VISIT_SCENE_S,
            overlap=float(subjects == "coexisting"), radio=radio,
        )  # fmt: skip


def score_visits(scenes, decider_arguments):
    """For each named (model, sensitivity), return the visits of people, and of others without a person."""
    visits = defaultdict(list)
    for scene in scenes:
        frames = measure(render_scene(scene).recording)
        people = [mover for mover in scene.movers if mover.label == "human"]
        others = [
            mover for mover in scene.movers if not any(visits_overlap(mover, person) for person in people)
        ]
        for name, arguments in decider_arguments.items():
            decisions = Decider(*arguments).feed(frames, scene.radio.carrier_hz)
            for mover in people + others:
                during = [
                    item for item in decisions if mover.start_s < item.t < mover.end_s + ALARM_TOLERANCE_S
                ]
                latencies_s = [item.t - mover.start_s for item in during if item.intrusion]
                visits[name].append(Visit(mover, bool(during), min(latencies_s, default=None)))
    return visits


def visits_overlap(first, second):
    """Return whether two movers' intervals overlap, within `ALARM_TOLERANCE_S`."""
    return max(first.start_s, second.start_s) < min(first.end_s, second.end_s) + ALARM_TOLERANCE_S


def format_visits(visits):
    """Return the cells of `VISIT_COLUMNS`."""
    people = [visit.alarm_latency_s for visit in visits if visit.mover.label == "human"]
    others = [visit.alarm_latency_s is not None for visit in visits if visit.mover.label != "human"]
    latencies_s = [latency_s for latency_s in people if latency_s is not None]
    median_s = float(np.median(latencies_s)) if latencies_s else "-"
    recall = format_proportion(compute_proportion(len(latencies_s), len(people)))
    return [recall, len(people), format_rate(others), len(others), median_s]


def report_simulated(room_count):
    """Print the detection and false alarm rates per simulated visit."""
    training = load_model(BUNDLED_MODELS_DIRECTORY / "intrusion").card.training

    def score_case(subjects, decider_arguments, count=room_count, radio=None):
        options = {"training_room_count": training["loading"]["sequences"], "radio": radio}
        return score_visits(make_visit_scenes(subjects, count, **options), decider_arguments)

    default = {DEFAULT_MODEL_NAME: ()}
    variants = {name: (model,) for name, model in load_models().items()}
    variants |= {f"sensitivity {level}": (None, level) for level in (0.25, 0.75)}
    cases = {
        f"{subjects.capitalize()} subjects": score_case(subjects, default)[DEFAULT_MODEL_NAME]
        for subjects in ("seen", "coexisting")
    }
    visits_by_variant = score_case("unseen", variants)
    unseen = cases["Unseen subjects"] = visits_by_variant.pop(DEFAULT_MODEL_NAME)
    cases |= {f"Unseen: {name}": visits for name, visits in visits_by_variant.items()}
    cases["Unseen: visits that showed any motion"] = [visit for visit in unseen if visit.has_motion]
    cases["Unseen: the person walks, in the link's room"] = [
        visit
        for visit in unseen
        if visit.mover.label != "human" or (visit.mover.kind == Kind.WALK and not visit.mover.wall_db)
    ]
    paper_visits = score_case("unseen", default, room_count // 5, PAPER_RADIO)
    cases["Unseen: the paper's radio"] = paper_visits[DEFAULT_MODEL_NAME]
    rows = [[name, *format_visits(visits)] for name, visits in cases.items()]
    print_table("Per visit in unseen rooms, simulated", ["Case", *VISIT_COLUMNS], rows)


def report_pets(home_count):
    """Print daily false alarms. They cluster by home, so the bootstrap resamples whole homes."""
    totals = defaultdict(list)
    for room in range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + home_count):
        scene = random_sequence(
            room=room, subject=room, seed=room, person=False, duration_s=180, labels=["pet"], overlap=0
        )
        decisions = Decider().feed(measure(render_scene(scene).recording), scene.radio.carrier_hz)
        moving_s = sum(min(mover.end_s, scene.duration_s) - mover.start_s for mover in scene.movers)
        for kind in ("any", scene.movers[0].kind):
            totals[kind].append((sum(decision.intrusion for decision in decisions), moving_s / 3600))
    rows, rng = [], np.random.default_rng(0)
    for kind in filter(totals.get, ("any", Kind.CAT, Kind.DOG, Kind.LARGE_DOG)):
        homes = np.array(totals[kind])
        alarm_count, hours = homes.sum(axis=0)
        resampled = homes[rng.integers(len(homes), size=(2000, len(homes)))].sum(axis=1)
        # The rule of three gives the bound where there is no alarm.
        upper_bound = max(np.percentile(resampled[:, 0] / resampled[:, 1], 95), 3 / hours)
        daily_rates = (round(PET_ACTIVE_HOURS * rate) for rate in (alarm_count / hours, upper_bound))
        rows.append([kind, hours, int(alarm_count), *daily_rates, format_count(list(homes[:, 0] == 0))])
    header = ["Pet", "Hours moving", "Alarms", "Per 24 h", "95 % upper bound", "Homes with none"]
    print_table(f"False alarms with a pet that moves {PET_ACTIVE_HOURS} h a day, simulated", header, rows)


def report_cost():
    """Print each model's CPU time when it is fed frame by frame."""

    def measure_chunks(movers):
        link, front_end = render_scene(Scene(movers, 60)).recording, FrontEnd()
        return [part for start in range(0, len(link), 5) for part in front_end.feed(link[start : start + 5])]

    def measure_cpu_time_s(model, chunks):
        return measure_cpu_s(lambda: list(map(Decider(model).feed, chunks)), repeats=5)

    moving, quiet = measure_chunks((Mover(Kind.WALK, speed_mps=1.0),)), measure_chunks(())
    rows = [
        [
            name,
            1e3 * measure_cpu_time_s(model, moving) / 60,
            1e6 * measure_cpu_time_s(model, quiet) / len(quiet),
        ]
        for name, model in load_models().items()
    ]
    print_table("CPU, frame by frame", ["Model", "ms per second of motion", "us per quiet call"], rows)
    size_bytes = sum(file.stat().st_size for file in BUNDLED_MODELS_DIRECTORY.rglob("*") if file.is_file())
    print(f"\nAll bundled models: {size_bytes / 1e6:.2f} MB")


def report_demo(seeds=range(10, 30)):
    """Print for how many seeds of the demo the first intrusion is the intruder's."""
    results = (wavesight.analyze(render_scene(make_home_scene(seed=seed)).recording) for seed in seeds)
    intruder = make_home_scene().movers[-1]
    flags = [bool(result.intrusions) and result.intrusions[0].t > intruder.start_s for result in results]
    print(f"\nDemo seeds in which the intruder, and nothing before, raises the alarm: {format_count(flags)}")


def main():
    reports = {
        "real": lambda: report_real(arguments.development),
        "simulated": lambda: report_simulated(arguments.rooms),
        "pets": lambda: report_pets(arguments.rooms // 2),
        "cost": report_cost,
        "demo": report_demo,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=reports)
    parser.add_argument("--development", action="store_true", help="exclude CSI-Bench's test subjects")
    parser.add_argument("--rooms", type=int, default=200, help="simulated rooms for each case")
    arguments = parser.parse_args()
    for name in arguments.parts or reports:
        reports[name]()


if __name__ == "__main__":
    main()
