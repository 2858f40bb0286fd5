"""The self-contained HTML report."""

from collections.abc import Sequence

from wavesight.analysis.results import Result
from wavesight.core.text import FilePath
from wavesight.report import formatting
from wavesight.report.html import encode_png, write_page
from wavesight.report.timeline import plot_timeline

MAX_FIGURE_COUNT = 200


def write_report(results: Result | Sequence[Result], path: FilePath, *, failures: Sequence[str] = ()) -> None:
    """Write a self-contained HTML page with one section per result.

    Parameters
    ----------
    results
        From `analyze`, `analyze_file` or ``analyze_many(overviews=True)``. The first 200 get a figure.
    path
        The output file, which is replaced if it exists.
    failures
        Error messages of files that could not be analyzed.
    """
    results = [results] if isinstance(results, Result) else results
    plotted_indices = [index for index, result in enumerate(results) if result.windows][:MAX_FIGURE_COUNT]
    figures = {index: encode_png(plot_timeline(results[index])) for index in plotted_indices}
    sections = [(result, figures.get(index)) for index, result in enumerate(results)]
    write_page(path, "page.html", sections=sections, failures=failures, formatting=formatting)
