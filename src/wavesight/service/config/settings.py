"""The top-level settings, and validation across sections. `loader` reads them from TOML."""

import re
import zlib
from collections import Counter
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from wavesight.io.transports.address import ADDRESS_FORMS, Address
from wavesight.service.config.alarm import AlarmSettings, ZoneSettings
from wavesight.service.config.dashboard import DashboardSettings
from wavesight.service.config.fields import File, Name, Section, Source, StringAsList
from wavesight.service.config.history import HistorySettings
from wavesight.service.config.links import ActivitySettings, LinkSettings, PositionSettings
from wavesight.service.config.names import make_slug, normalize_link_id, normalize_zone_name
from wavesight.service.config.outputs import MqttSettings, WebhookSettings

VERSION = 1
MAX_LINK_COUNT = 1000
MAX_SOURCE_COUNT = 256
DEFAULT_ZONE = "home"


class Settings(Section):
    """The monitor's settings. docs/monitor.md lists the keys."""

    version: Literal[1] = Field(default=1, title="Version", description="The version of the settings format.")
    name: Name = Field(
        default="home", title="Name", description="Names the state directory, the MQTT topics and the device."
    )
    state_dir: File | None = Field(
        default=None,
        title="State directory",
        description="Holds the alarm's state, the history and the clips.",
    )
    sources: Annotated[tuple[Source, ...], StringAsList] = Field(
        default=(),
        max_length=MAX_SOURCE_COUNT,
        title="Sources",
        description="Sources besides those that links name.",
    )
    senders: Annotated[tuple[IPvAnyNetwork, ...], StringAsList] | None = Field(
        default=None,
        title="Senders",
        description="IP addresses or networks whose datagrams are read; default: all.",
    )
    adopt_unknown: bool | None = Field(
        default=None,
        title="Adopt unknown links",
        description="Whether to follow transmitters that no link names. By default they are followed, "
        "except new ones at a receiver that already has a named link.",
    )
    max_unknown_links: int = Field(
        default=256,
        ge=0,
        le=MAX_LINK_COUNT,
        title="Adopted link limit",
        description="Named links do not count.",
    )
    max_packets_per_s: float = Field(
        default=25_000,
        ge=10,
        le=1e6,
        title="Packet rate limit",
        description="Packets a second for each UDP source.",
    )
    carrier_ghz: float | None = Field(
        default=None,
        ge=0.3,
        le=100,
        title="Carrier frequency",
        description="In GHz, for packets that state none.",
    )
    rate_hz: float | None = Field(
        default=None,
        ge=0.001,
        le=1e6,
        title="Packet rate",
        description="In Hz, for a replay with no usable clock.",
    )
    model: File | None = Field(default=None, title="Model", description="A model directory, as from `teach`.")
    sensitivity: float | None = Field(
        default=None,
        ge=0,
        le=1,
        title="Sensitivity",
        description="From 0 to 1, as for `analyze`; default: 0.5.",
    )
    links: dict[Name, LinkSettings] = Field(
        default={}, max_length=MAX_LINK_COUNT, title="Links", description="Named links, by name."
    )
    zones: dict[Name, ZoneSettings] = Field(
        default={}, title="Zones", description="Alarm rules, by zone name."
    )
    alarm: AlarmSettings = Field(
        default=AlarmSettings(), title="Alarm", description="Delays, PIN and tampering."
    )
    history: HistorySettings = Field(
        default=HistorySettings(), title="History", description="Retention of events and clips."
    )
    dashboard: DashboardSettings = Field(
        default=DashboardSettings(), title="Dashboard", description="The web page's address and login."
    )
    mqtt: MqttSettings | None = Field(
        default=None, title="MQTT", description="The broker, for Home Assistant."
    )
    webhook: WebhookSettings | None = Field(
        default=None, title="Webhook", description="A URL that receives alerts."
    )
    position: PositionSettings | None = Field(default=None, title="Position", description="Live positioning.")
    activity: ActivitySettings | None = Field(
        default=None, title="Activity", description="Activity recognition."
    )

    @property
    def addresses(self) -> list[Address]:
        """Every source, whether listed or named by a link."""
        link_sources = [link.source for link in self.links.values() if link.source]
        return list(dict.fromkeys([*self.sources, *link_sources]))

    @property
    def replay_only(self) -> bool:
        """Whether every source is a replay."""
        return all(address.kind == "replay" for address in self.addresses)

    @property
    def zone_names(self) -> list[str]:
        """The zones that exist from the start. The default zone may follow, with its first adopted link."""
        link_names: list[str | None] = [*self.links]
        named_sources = {self.get_link_source(name) for name in self.links}
        if self.adopt_unknown or (self.adopt_unknown is None and set(self.addresses) - named_sources):
            link_names.append(None)
        return list(dict.fromkeys(map(self.get_zone_name, link_names)))

    @cached_property
    def zone_slugs(self) -> dict[str, str]:
        """A unique slug for each possible zone, by name. Slugs that collide get a checksum of the name."""
        slug_counts = Counter(map(make_slug, self._zone_spellings.values()))
        return {
            name: slug
            if slug_counts[slug := make_slug(name)] == 1
            else f"{slug}_{zlib.crc32(key.encode()):08x}"
            for key, name in self._zone_spellings.items()
        }

    def get_zone_name(self, link_name: str | None) -> str:
        """Return the zone of a named link; for None, the zone of adopted links."""
        name = DEFAULT_ZONE if link_name is None else self.links[link_name].zone or link_name
        return self._zone_spellings.get(normalize_zone_name(name), name)

    def get_zone_settings(self, zone_name: str) -> ZoneSettings:
        """Return the `[zones.NAME]` table of a zone, or the defaults."""
        return self._zone_tables.get(zone_name, ZoneSettings())

    def get_link_source(self, link_name: str) -> Address:
        """Return the source of a named link."""
        return self.links[link_name].source or self.sources[0]

    @cached_property
    def _zone_spellings(self) -> dict[str, str]:
        """The first spelling of each possible zone, by normalized name."""
        names = [link.zone or name for name, link in self.links.items()]
        spellings: dict[str, str] = {}
        for name in names if self.adopt_unknown is False else [*names, DEFAULT_ZONE]:
            spellings.setdefault(normalize_zone_name(name), name)
        return spellings

    @cached_property
    def _zone_tables(self) -> dict[str, ZoneSettings]:
        tables: dict[str, ZoneSettings] = {}
        for table_name, table in self.zones.items():
            key = normalize_zone_name(table_name)
            # A bare TOML key cannot contain a space, so `living_room` also stands for "Living room".
            matches = [key] if key in self._zone_spellings else self._match_zone_keys(key)
            if len(matches) != 1:
                raise ValueError(
                    f"zones.{table_name} has no link; the links are in {', '.join(self.zone_names)}"
                )
            if tables.setdefault(self._zone_spellings[matches[0]], table) is not table:
                raise ValueError(f"zones.{table_name} names the same zone as an earlier table; merge them")
        return tables

    def _match_zone_keys(self, key: str) -> list[str]:
        separator = re.compile(r"\b[ -]\b")
        return [
            other for other in self._zone_spellings if separator.sub("_", other) == separator.sub("_", key)
        ]

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        if not self.addresses:
            raise ValueError(f"no source is given; name one as {ADDRESS_FORMS}")
        if len({str(address) for address in self.addresses}) < len(self.addresses):
            raise ValueError("one source is written twice with different options; write it alike everywhere")
        self._validate_links()
        if not self.zone_names:
            raise ValueError("adopt_unknown is false and no [links.NAME] is given, so no link would be used")
        self.get_zone_settings(DEFAULT_ZONE)  # Resolves every table, and raises for one that matches no zone.
        if self.position and not any(link.tx for link in self.links.values()):
            raise ValueError(
                "[position] needs links with tx and rx, which name their radios in the site file"
            )
        return self

    def _validate_links(self) -> None:
        for name in (self.activity and self.activity.links) or ():
            if name not in self.links:
                raise ValueError(f"activity.links names {name!r}, and there is no [links.{name}]")
        names_by_key: dict[tuple[Address, str], str] = {}
        for name, link in self.links.items():
            if link.source is None and len(self.sources) != 1:
                raise ValueError(f"links.{name} needs a source, unless `sources` lists exactly one")
            key = (self.get_link_source(name), normalize_link_id(link.id or ""))
            if names_by_key.setdefault(key, name) != name:
                raise ValueError(
                    f"links.{name} and links.{names_by_key[key]} are the same link; "
                    "give each the id that `wavesight doctor SOURCE` shows"
                )
