"""The ``--log-level`` option and the command's log output."""

import logging
from typing import Annotated, Any, Literal

import typer

from wavesight.cli.output import escape_unprintable

package_logger = logging.getLogger("wavesight")


class LogFormatter(logging.Formatter):
    """One escaped line per record; the monitor and level ``debug`` add timestamps and tracebacks."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self.is_service = False

    def format(self, record: logging.LogRecord) -> str:
        if self.is_service or package_logger.isEnabledFor(logging.DEBUG):
            return super().format(record)
        return escape_unprintable(f"wavesight: {record.levelname.lower()}: {record.getMessage()}")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_unprintable(super().formatMessage(record))


def configure_logging() -> LogFormatter:
    """Send the package's log to standard error, from level ``warning`` unless ``--log-level`` is given."""
    handler, formatter = logging.StreamHandler(), LogFormatter()
    handler.setFormatter(formatter)
    package_logger.handlers = [handler]
    package_logger.propagate = False  # Some dependencies add a root handler, which would repeat each record.
    package_logger.setLevel(logging.WARNING)
    return formatter


def add_log_level_option(command: Any) -> None:
    """Add ``--log-level`` to a command and its subcommands, so that it is accepted in any position."""
    template = typer.Typer(add_completion=False)

    @template.command()
    def declare_option(
        log_level: Annotated[
            Literal["debug", "info", "warning", "error", "critical"] | None,
            typer.Option(
                metavar="LEVEL",
                case_sensitive=False,
                callback=_set_log_level,
                expose_value=False,
                help="Log to standard error from this level: debug, info, warning (the default) or error.",
            ),
        ] = None,
    ) -> None: ...

    parameters = typer.main.get_command(template).params
    commands = [command]
    for member in commands:
        member.params.extend(parameters)
        commands.extend(getattr(member, "commands", {}).values())


def _set_log_level(level: str | None) -> None:
    if level:
        package_logger.setLevel(level.upper())
