"""Tables of the metrics from `evaluate` and `train`."""

from collections.abc import Mapping
from typing import Any

from wavesight.cli.output import escape_unprintable, print_table

MAX_CONFUSION_LABEL_COUNT = 16


def print_scores(result: Mapping[str, Any]) -> None:
    """Print the `EvaluationResult` of any task."""
    print("Simulated data." if result.get("simulated") else "Real data.")
    splits = result.get("splits", [])
    for split in splits:
        if "confusion" in split:
            print_split(split["split"], split)
    if rows := [split for split in splits if "confusion" not in split]:
        header = [key.replace("_", " ") for key in rows[0]]
        print_table(header, [[_format_cell(row[key]) for key in rows[0]] for row in rows])
    for name, head in result.get("heads", {}).items():
        print(escape_unprintable(f"{name.capitalize()}: {head['accuracy']:.1%} of {head['samples']} samples"))
        pairs = zip(head["labels"], head["confusion"], strict=True)
        rows = [[f"{index} {label}", *counts] for index, (label, counts) in enumerate(pairs)]
        if len(rows) <= MAX_CONFUSION_LABEL_COUNT:
            print_table(["Label \\ prediction", *map(str, range(len(rows)))], rows)
    if result.get("trained_on_this_data"):
        print("The model was trained on this data, so these scores are no test.")
    for notice in result.get("notices", []):
        print(escape_unprintable(notice))


def print_split(name: str, scores: Mapping[str, Any]) -> None:
    """Print the proportions and the confusion matrix of one split's `SourceScores`."""
    print(escape_unprintable(f"\n{name[:1].upper()}{name[1:]}: {scores['captures']} captures"))
    rows = [
        (key.replace("_", " "), f"{value['value']:.1%}", _format_interval(value), value["count"])
        for key, value in scores.items()
        if isinstance(value, dict) and "low" in value
    ]
    if rows:
        print_table(["Measure", "Value", "95 % interval", "Captures"], rows)
    confusion = scores["confusion"]
    header = ["Label \\ prediction", *next(iter(confusion.values()), ())]
    print()
    print_table(header, [[label, *counts.values()] for label, counts in confusion.items()])


def _format_interval(proportion: Mapping[str, float]) -> str:
    return f"{proportion['low']:.1%} to {proportion['high']:.1%}"


def _format_cell(value: object) -> object:
    if isinstance(value, dict) and "low" in value:
        return f"{value['value']:.1%} ({_format_interval(value)})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.2f}" if isinstance(value, float) else value
