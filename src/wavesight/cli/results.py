"""Printing analysis results."""

import json
from typing import TYPE_CHECKING

from wavesight.cli.output import escape_unprintable, print_table

if TYPE_CHECKING:
    from wavesight.analysis.results import Result
    from wavesight.batch.parts import SerializedResult

MAX_PRINTED_EVENT_COUNT = 40


def print_results(results: list[Result], *, as_json: bool) -> None:
    """Print the links of one file. As text, the links with no windows are summarized in one line."""
    if as_json:
        from wavesight.batch.parts import serialize_result

        for result in results:
            print_result_json(serialize_result(result))
        return
    printed_results = [result for result in results if result.windows] or results[:1]
    for result in printed_results:
        _print_result_text(result)
    if omitted_count := len(results) - len(printed_results):
        print(f"Other links with too few packets to analyse: {omitted_count}\n")


def print_result_json(result: SerializedResult) -> None:
    """Print one JSON object on one line, holding only one block of windows in memory."""
    encode = json.JSONEncoder(allow_nan=False).encode
    members = [f"{encode(key)}: {encode(value)}" for key, value in result.summary.items()]
    print("{", ", ".join([*members, '"windows": [']), sep="", end="")
    for index, block in enumerate(result.window_blocks):
        print(", " if index else "", ", ".join(map(encode, block)), sep="", end="")
    print("]}", flush=True)


def _print_result_text(result: Result) -> None:
    from wavesight.report import formatting

    print(escape_unprintable(formatting.format_title(result)))
    print(f"{formatting.format_summary(result)}\n")
    if result.events:
        # Intrusions first, then by descending duration.
        ranked = sorted(
            result.events, key=lambda event: (event.intrusion_s is None, event.start_s - event.end_s)
        )
        printed_events = sorted(ranked[:MAX_PRINTED_EVENT_COUNT], key=lambda event: event.start_s)
        print_table(formatting.EVENT_HEADER, map(formatting.format_event_row, printed_events))
        if omitted_count := len(ranked) - len(printed_events):
            print(f" and {omitted_count} more; --json and --report list all")
        print()
    for label, text in formatting.format_details(result):
        print(f" {label:<10}{escape_unprintable(text)}")
    print()
