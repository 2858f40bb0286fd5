"""The floor plan workflow: read the traces, build the plan and write every output."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from wavesight.core.errors import InputError
from wavesight.core.files import write_atomically
from wavesight.core.outputs import check_output_paths, guard_outputs
from wavesight.core.text import FilePath
from wavesight.mapping.files import Anchor, list_plan_paths, write_plan
from wavesight.mapping.plan import Plan, build_plan, check_plan_options
from wavesight.mapping.reader import read_traces
from wavesight.report.floor_plan import plot_plan


def map_floor(
    paths: FilePath | Iterable[FilePath],
    output: FilePath | None = None,
    *,
    method: str = "graph",
    margin_m: float | None = None,
    anchor: Anchor | None = None,
    force: bool = False,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Plan:
    """Build the plan of one floor from trace files.

    Parameters
    ----------
    paths : path-like or iterable of path-like
        Trace files or directories of them, as in `read_traces`.
    output : path-like, optional
        The directory for plan.png, plan.svg, plan.geojson, plan.yaml, plan.pgm, traces.csv and segments.csv.
    method, margin_m
        As in `build_plan`.
    anchor : Anchor, optional
        If given, wgs84.geojson is also written.
    force : bool
        Also replace existing files that are not unmodified outputs of this function. Inputs are never
        replaced.
    on_progress : callable
        Receives the completed fraction, from 0 to 1.

    Returns
    -------
    Plan
        Its `skipped` lists the files that could not be read.
    """
    check_plan_options(method, margin_m)
    inputs = [paths] if isinstance(paths, str | PathLike) else list(paths)
    check_output_paths(inputs, [output])
    outputs = []
    if output is not None:
        outputs = [*list_plan_paths(output, anchor), Path(output, "plan.png"), Path(output, "plan.svg")]
    with guard_outputs("map", outputs, inputs=inputs, force=force):
        traces, skipped = read_traces(inputs, on_progress=lambda fraction: on_progress(0.6 * fraction))
        if not traces:
            raise InputError(f"no trace could be read: {next(iter(skipped.values()), 'there are no files')}")
        plan = replace(build_plan(traces, method=method, margin_m=margin_m), skipped=skipped)
        on_progress(0.9)
        if output is not None:
            write_plan(plan, output, anchor, force=force)
            figure = plot_plan(plan)
            with write_atomically(Path(output, "plan.png")) as temporary_path:
                figure.savefig(temporary_path, format="png", dpi=150)
            with write_atomically(Path(output, "plan.svg")) as temporary_path:
                figure.savefig(temporary_path, format="svg", metadata={"Date": None})
    return plan
