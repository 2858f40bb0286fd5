"""The `[alarm]` and `[zones.NAME]` sections."""

from typing import Annotated

from pydantic import Field

from wavesight.service.config.fields import Hash, Section

Delay = Annotated[float, Field(ge=0, le=3600)]


class ZoneSettings(Section):
    """How the alarm treats one zone."""

    watch_when_home: bool = Field(
        default=True,
        title="Watch when home",
        description="False for a zone that residents use while armed home.",
    )
    entry_delay: bool = Field(
        default=True,
        title="Entry delay",
        description="False makes an intrusion in this zone trigger at once.",
    )


class AlarmSettings(Section):
    """The alarm's delays, PIN and response to tampering."""

    exit_delay_s: Delay = Field(
        default=60, title="Exit delay", description="Seconds from arming until armed."
    )
    entry_delay_s: Delay = Field(
        default=60, title="Entry delay", description="Seconds from an intrusion until the alarm triggers."
    )
    trigger_s: float = Field(
        default=120,
        gt=0,
        le=86400,
        title="Trigger duration",
        description="Seconds that the alarm stays triggered.",
    )
    pin_hash: Hash | None = Field(
        default=None,
        title="PIN hash",
        description="The output of `wavesight hash-secret`. Keypads take digits only.",
    )
    tamper_triggers: bool = Field(
        default=False, title="Tamper triggers", description="Whether a tamper event also triggers the alarm."
    )
