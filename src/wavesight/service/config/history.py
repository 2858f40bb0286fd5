"""The `[history]` section."""

from pydantic import Field

from wavesight.service.config.fields import Section


class HistorySettings(Section):
    """Retention of events and clips."""

    keep_days: float = Field(
        default=90,
        gt=0,
        le=36500,
        title="Retention",
        description="Days of run time until an event is deleted.",
    )
    max_events: int = Field(
        default=500_000,
        ge=100,
        le=100_000_000,
        title="Event limit",
        description="The oldest events go above it.",
    )
    clips_mb: float = Field(
        default=200,
        ge=0,
        le=1e6,
        title="Clip limit",
        description="Megabytes of unlabeled clips; 0 stores none.",
    )
