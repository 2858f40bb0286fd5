"""Rendering of the compression report and its figures."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from wavesight.core.arrays import Float64Array, Int64Array
from wavesight.core.model_directory import ModelDirectory
from wavesight.core.text import FilePath
from wavesight.report.html import encode_png, write_page

MAX_LABELED_CLASS_COUNT = 30

type SweepRecords = Mapping[tuple[float, int], Mapping[str, Any]]


class OutputSummary(NamedTuple):
    """One output of one model: validation counts by (true, predicted) class, and (sample, 2) t-SNE points."""

    confusion: Int64Array
    points: Float64Array
    targets: Int64Array
    held_out: NDArray[np.bool_]


def write_compression_page(
    path: FilePath,
    model: ModelDirectory,
    result: Mapping[str, Any],
    sweep: SweepRecords,
    reference: tuple[float, int],
    outputs: Mapping[str, Mapping[str, OutputSummary]],
    norm: str,
    validation_count: int,
) -> None:
    """Render the report.

    Parameters
    ----------
    result
        The compressed card's ``training["compression"]``.
    sweep, reference
        Candidate records by (sparsity, bits), and the setting at which the sweep's two axes intersect.
    outputs
        Summaries by output name and then by model title.
    """
    output_pngs = {
        name: [encode_png(plot(model.card.labels[name], summaries)) for plot in (_plot_confusion, _plot_tsne)]
        for name, summaries in outputs.items()
    }
    write_page(
        path,
        "compression.html",
        name=model.path.resolve().name,
        card=model.card,
        result=result,
        validation_count=validation_count,
        norm=norm,
        sweep=sweep,
        sweep_png=encode_png(_plot_sweep(sweep, *reference, result["original"]["accuracy"])),
        output_pngs=output_pngs,
    )


def _plot_sweep(
    sweep: SweepRecords, fixed_sparsity: float, fixed_bits: int, original_accuracy: Mapping[str, float]
) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    sparsity_axes, bits_axes = figure.subplots(1, 2, sharey=True)
    by_sparsity = {100 * sparsity: sweep[sparsity, bits] for sparsity, bits in sweep if bits == fixed_bits}
    by_bits = {float(bits): sweep[sparsity, bits] for sparsity, bits in sweep if sparsity == fixed_sparsity}
    for index, (name, accuracy) in enumerate(original_accuracy.items()):
        for axes, records in ((sparsity_axes, by_sparsity), (bits_axes, by_bits)):
            percents = [100 * record["accuracy"][name] for record in records.values()]
            axes.plot(list(records), percents, f"C{index}-{'osD^'[index % 4]}", label=name, alpha=0.8)
            axes.axhline(100 * accuracy, color=f"C{index}", linestyle=":")
    sparsity_axes.set(xlabel=f"sparsity (%), at {fixed_bits} bits", ylabel="accuracy (%)")
    bits_axes.set(xlabel=f"bits, at {fixed_sparsity:.0%} sparsity", xticks=list(by_bits))
    figure.legend(*bits_axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _plot_confusion(names: Sequence[str], summaries: Mapping[str, OutputSummary]) -> Figure:
    figure = Figure(figsize=(11, min(6.0, 2.8 + 0.2 * len(names))), layout="constrained")
    for axes, (title, summary) in zip(figure.subplots(1, len(summaries)), summaries.items(), strict=True):
        counts = summary.confusion
        fractions = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(f"{title}: {counts.trace()} of {counts.sum()} correct")
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= MAX_LABELED_CLASS_COUNT:
            axes.set_xticks(range(len(names)), _escape_mathtext(names), rotation=45, ha="right", fontsize=8)
            axes.set_yticks(range(len(names)), _escape_mathtext(names), fontsize=8)
            for row, column in np.argwhere(counts):
                color = "white" if fractions[row, column] > 0.5 else "black"
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", c=color, size=8)
    return figure


def _plot_tsne(names: Sequence[str], summaries: Mapping[str, OutputSummary]) -> Figure:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    for axes, (title, summary) in zip(figure.subplots(1, len(summaries)), summaries.items(), strict=True):
        for index in range(len(names)):
            mask, color = summary.targets == index, palette(index % palette.N)
            train = summary.points[mask & ~summary.held_out]
            validation = summary.points[mask & summary.held_out]
            axes.scatter(*train.T, s=9, color=color, alpha=0.5, linewidths=0)
            axes.scatter(*validation.T, s=28, color=color, edgecolors="k", linewidths=0.6, zorder=2)
        axes.set(title=title, xticks=[], yticks=[])
    if len(names) <= MAX_LABELED_CLASS_COUNT:
        handles = axes.collections[1::2]
        figure.legend(handles, _escape_mathtext(names), loc="outside right upper", frameon=False, fontsize=8)
    return figure


def _escape_mathtext(names: Sequence[str]) -> list[str]:
    return [name[:24].replace("$", r"\$") for name in names]
