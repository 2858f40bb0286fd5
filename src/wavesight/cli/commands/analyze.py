"""`analyze` and `demo`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavesight.cli.app import app
from wavesight.cli.options import CarrierGhz, Chip, Force, Json, RateHz, Seed, convert_ghz_to_hz
from wavesight.cli.output import escape_unprintable, print_error, show_progress
from wavesight.cli.results import print_result_json, print_results
from wavesight.core.errors import InputError

if TYPE_CHECKING:
    from wavesight.analysis.results import Result
    from wavesight.batch.archive import Archive

Report = Annotated[
    Path | None,
    typer.Option("--report", metavar="OUT.html", help="Write a self-contained page with figures."),
]


@app.command()
def analyze(
    files: Annotated[list[str], typer.Argument(help="Captures, directories, globs or fsspec URLs.")],
    report: Report = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write tables here; a stopped run resumes."),
    ] = None,
    table_format: Annotated[
        Literal["csv", "parquet"], typer.Option("--format", help="File format of the tables.")
    ] = "csv",
    carrier_ghz: CarrierGhz = None,
    rate_hz: RateHz = None,
    chip: Chip = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A trained model, instead of the bundled one.")
    ] = None,
    sensitivity: Annotated[
        float, typer.Option(help="0 to 1. Higher misses fewer people and raises more false alarms.")
    ] = 0.5,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Processes [default: all cores].")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Find motion, speed, who moves, and intrusions in captures.

    \b
    Examples:
      wavesight analyze capture.csv --report out.html
      wavesight analyze walk.dat --carrier-ghz 5.24 --json
      wavesight analyze capture.csv --model my-home --sensitivity 0.7
      wavesight analyze archive/ -o results/ --format parquet
    """
    from wavesight.analysis.analyzer import AnalyzerOptions
    from wavesight.io.capture import ReadOptionValues

    reading = ReadOptionValues(rate_hz=rate_hz, chip=chip)
    options = AnalyzerOptions(carrier_hz=convert_ghz_to_hz(carrier_ghz), model=model, sensitivity=sensitivity)
    if output is not None:
        from wavesight.batch.archive import analyze_archive

        if report is not None:
            raise InputError(
                "--report and --output are mutually exclusive; write the report in a separate run"
            )
        with show_progress("Analysing") as on_progress:
            archive = analyze_archive(
                files,
                output,
                table_format=table_format,
                jobs=jobs,
                scheduler=scheduler,
                reading=reading,
                on_progress=on_progress,
                force=force,
                **options,
            )
        _print_archive(archive, as_json)
        raise typer.Exit(bool(archive.errors))

    from wavesight.batch.files import analyze_many

    results, failures = [], []
    with _guard_report("analyze", report, files, force):
        with show_progress("Analysing") as on_progress:
            for outcome in analyze_many(
                files,
                jobs=jobs,
                scheduler=scheduler,
                overviews=bool(report),
                reading=reading,
                on_progress=on_progress,
                **options,
            ):
                if outcome.error:
                    failures.append(outcome.error)
                    print_error(outcome.error)
                else:
                    print_results(outcome.results, as_json=as_json)
                    results += outcome.results if report else []
        _write_report(results, report, failures, as_json)
    raise typer.Exit(bool(failures))


@app.command()
def demo(report: Report = None, seed: Seed = 0, force: Force = False, as_json: Json = False) -> None:
    """Analyse a simulated home; needs no hardware or download.

    The home is quiet; then a fan runs, the robot cleans, the dog walks about, and at last an intruder comes.

    \b
    Example:
      wavesight demo --report demo.html
    """
    from wavesight.analysis.demo import demo as run_demo
    from wavesight.report.formatting import format_duration

    with _guard_report("demo", report, [], force):
        notice = "Simulating a home. A first run also compiles the signal kernels, which takes a few seconds."
        _print_status(notice, as_json)
        result, movers = run_demo(seed)
        schedule = ", ".join(
            f"{mover.kind} {format_duration(mover.start_s)} to {format_duration(mover.end_s)}"
            for mover in movers
        )
        _print_status(f"What was simulated: {schedule}.\n", as_json)
        print_results([result], as_json=as_json)
        _write_report([result], report, [], as_json)


def _guard_report(
    command: str, report: Path | None, inputs: list[str], force: bool
) -> AbstractContextManager[None]:
    from wavesight.core.outputs import get_output_format, guard_outputs

    if report is None:
        return nullcontext()
    get_output_format(report, ("html", "htm"))  # `--report *.csv` names a capture.
    return guard_outputs(
        command, [report], inputs=[name for name in inputs if "://" not in name], force=force
    )


def _write_report(results: list[Result], report: Path | None, failures: list[str], as_json: bool) -> None:
    if report and results:
        from wavesight.report.page import write_report

        write_report(results, report, failures=failures)
        _print_status(f"Report: {report}", as_json)


def _print_status(text: str, as_json: bool) -> None:
    if not as_json:
        print("\n".join(map(escape_unprintable, text.split("\n"))), flush=True)


def _print_archive(archive: Archive, as_json: bool) -> None:
    for error in archive.errors.values():
        print_error(error)
    for result in archive.read_results() if as_json else ():
        print_result_json(result)
    _print_status(
        f"Files: {len(archive.parts)} analysed ({archive.resumed} by an earlier run), {len(archive.errors)} "
        f"failed. The tables events, windows, links and errors are in {archive.folder}",
        as_json,
    )
