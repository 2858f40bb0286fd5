"""The `[links.NAME]` section, and `[position]` and `[activity]`, which refer to links."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from wavesight.service.config.fields import File, Name, Section, Source, StringAsList


class LinkSettings(Section):
    """One named link."""

    source: Source | None = Field(
        default=None,
        title="Source",
        description="The link's source. Optional if `sources` lists exactly one.",
    )
    id: str | None = Field(
        default=None,
        title="Transmitter id",
        description="As `doctor` shows it. By default, the link is bound once to the busiest transmitter.",
    )
    zone: Name | None = Field(
        default=None, title="Zone", description="The zone that the link covers. By default, the link's name."
    )
    tx: str | None = Field(
        default=None, title="Transmitter", description="Its name in the site file's `[nodes]`."
    )
    rx: str | None = Field(
        default=None, title="Receiver", description="Its name in the site file's `[nodes]`."
    )

    @model_validator(mode="after")
    def _validate_radios(self) -> Self:
        if (self.tx is None) != (self.rx is None):
            raise ValueError("tx and rx name the link's two radios in the site file; give both or neither")
        return self


class PositionSettings(Section):
    """Live positioning."""

    site: File = Field(title="Site file", description="The walls, zones and radios of the floor.")
    empty: File | None = Field(
        default=None,
        title="Empty-room RSSI",
        description="An RSSI table of the empty rooms. Without it, start the monitor while they are empty.",
    )
    model: File | None = Field(
        default=None, title="Model", description="A model directory from `train position`."
    )


class ActivitySettings(Section):
    """Live activity recognition."""

    model: File = Field(title="Model", description="A model directory from `train activity`.")
    links: Annotated[tuple[str, ...], StringAsList] | None = Field(
        default=None,
        title="Links",
        description="The links that run the model. By default, those with the transmitter it was trained on.",
    )
    falls: Annotated[tuple[str, ...], StringAsList] = Field(
        default=("fall", "falling", "fall down"),
        title="Falls",
        description="Activities that raise the fall alert.",
    )
