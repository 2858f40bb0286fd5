"""Routes chunks to links: binds named links to their transmitters, and adopts other transmitters."""

import logging
import math
from collections.abc import Sequence
from functools import partial

from wavesight.core.recording import Recording
from wavesight.io.transports.base import Transport
from wavesight.service.config.names import normalize_link_id
from wavesight.service.config.settings import Settings
from wavesight.service.events import EventEmitter
from wavesight.service.links.admission import AdmissionBuffer, TransmitterKey
from wavesight.service.links.ids import get_receiver_id, get_transmitter_id
from wavesight.service.links.link import Link, LinkEventHandler
from wavesight.service.links.sensor import SensorContext
from wavesight.service.links.store import LinkRecord, LinkStore
from wavesight.service.snapshot import IgnoredTransmitter

logger = logging.getLogger(__name__)

MAX_IGNORED_COUNT = 20
_IGNORED_TIMEOUT_S = 60.0
_MIN_NOTICE_PACKET_COUNT = 200  # More than a passing phone sends.
_MAX_ROUTE_COUNT = 8192
_SAVE_INTERVAL_S = 2.0


class LinkRegistry:
    """All links, named ones first. `links` is replaced on each change, so other threads may read it.

    A named link with no `id` receives every unclaimed stream of its source until it is established on one.
    It is then bound to that transmitter, also in later runs.
    """

    def __init__(
        self,
        settings: Settings,
        sources: Sequence[Transport],
        store: LinkStore,
        context: SensorContext,
        emit: EventEmitter,
        handle_event: LinkEventHandler,
    ) -> None:
        self._settings, self._store, self._emit = settings, store, emit
        self._create_link = partial(Link, context=context, handle_event=handle_event)
        self._sources = {str(source.address): source for source in sources}
        self._candidates = AdmissionBuffer()
        self._routes: dict[tuple[Transport, str], Link] = {}
        self._ignored: dict[TransmitterKey, tuple[float, int]] = {}  # (latest arrival, packet count)
        self._notices: set[str] = set()
        self._next_save_s = -math.inf
        self._adopted_earlier: dict[TransmitterKey, LinkRecord] = {}
        bindings = {(record.name, record.source): record.id for record in store.records}
        self._named_links: list[Link] = []
        for name, link_settings in settings.links.items():
            source = str(settings.get_link_source(name))
            link_id = link_settings.id or bindings.get((name, source))
            zone = settings.get_zone_name(name)
            self._named_links.append(
                self._create_link(name, zone, self._sources[source], link_id, is_named=True)
            )
        self.links: list[Link] = []
        self._links_by_id: dict[TransmitterKey, Link] = {}
        self._set_links([link for link in self._named_links if settings.links[link.name].id])
        for link in self._named_links:
            # An `id` in the settings takes precedence over another link's stored binding.
            if link not in self.links and self._find_link(link.source, link.transmitter_id or ""):
                link.transmitter_id = None
        self._set_links(self._named_links)

    def restore_links(self, *, is_armed: bool) -> bool:
        """Recall the adopted links of earlier runs, and return whether any of them was supervised.

        With `is_armed`, those are expected from the start, so that one that failed meanwhile is missed.
        """
        has_supervised_links = False
        for record in self._store.records:
            source = self._sources.get(record.source)
            if record.name or source is None or self._settings.adopt_unknown is False:
                continue
            link = self._find_link(source, record.id)
            if link is None or link.transmitter_id is None:
                self._adopted_earlier[source, record.id] = record.model_copy(update={"supervised": False})
            if link is None and record.supervised:
                has_supervised_links = True
                if is_armed and self._reserve_capacity():
                    self._adopt_transmitter(source, record.id).is_supervised = True
        return has_supervised_links

    def route_chunk(self, source: Transport, chunk: Recording, now_s: float) -> Link | None:
        """Pass `chunk` to its link, and return that link if it used the chunk."""
        link = self._routes.get((source, chunk.id))
        if link is None and (
            link := self._find_link(source, chunk.id) or self._admit_chunk(source, chunk, now_s)
        ):
            if len(self._routes) >= _MAX_ROUTE_COUNT:
                self._routes.clear()
            self._routes[source, chunk.id] = link
        return link if link and link.process_chunk(chunk, now_s) else None

    def update_links(self, now_s: float) -> None:
        """Update each link's status, bind the named links that are established, and store any change."""
        if self._store.is_damaged:
            self._emit_notice("links.json was damaged; named links with no id are bound again")
        for link in self.links:
            link.update_status(now_s)
            if link.transmitter_id is None and link.is_established and link.stream_id:
                link.transmitter_id = get_transmitter_id(link.stream_id)
                logger.info("link %s is bound to %s", link.name, link.transmitter_id)
                self._set_links(self.links)
                self._next_save_s = now_s
        if now_s >= self._next_save_s:
            self._next_save_s = now_s + _SAVE_INTERVAL_S
            self.save_links()

    def save_links(self) -> None:
        """Store the bindings and the adopted transmitters, if they have changed."""
        bindings, adopted = [], dict(self._adopted_earlier)
        for link in self.links:
            source, link_id = str(link.source.address), link.transmitter_id
            if link_id and link.is_named and not self._settings.links[link.name].id:
                bindings.append(LinkRecord(source=source, id=link_id, name=link.name))
            elif link_id and not link.is_named and (link.is_established or link.is_supervised):
                adopted.pop((link.source, link_id), None)
                adopted[link.source, link_id] = LinkRecord(
                    source=source, id=link_id, supervised=link.is_supervised
                )
        excess_count = max(len(adopted) - self._settings.max_unknown_links, 0)
        self._store.save_records([*bindings, *list(adopted.values())[excess_count:]])

    def list_ignored_transmitters(self, now_s: float) -> list[IgnoredTransmitter]:
        """List the steady transmitters that are not followed, for the user to copy into the settings."""
        return [
            {"id": transmitter_id, "source": source.name}
            for (source, transmitter_id), (arrival_s, _) in list(self._ignored.items())
            if now_s - arrival_s < _IGNORED_TIMEOUT_S
        ]

    def _set_links(self, links: Sequence[Link]) -> None:
        self.links = list(links)
        self._links_by_id = {
            (link.source, normalize_link_id(link.transmitter_id or "")): link for link in links
        }
        self._routes.clear()

    def _find_link(self, source: Transport, stream_id: str) -> Link | None:
        transmitter_id = get_transmitter_id(stream_id)
        for link_id in (stream_id, transmitter_id, transmitter_id.partition("@")[0], ""):
            link = self._links_by_id.get((source, normalize_link_id(link_id)))
            # An adopted link matches one exact transmitter and receiver.
            if link and (link.is_named or link_id == transmitter_id):
                return link
        return None

    def _admit_chunk(self, source: Transport, chunk: Recording, now_s: float) -> Link | None:
        key = (source, get_transmitter_id(chunk.id))
        earlier_chunks = self._candidates.add_chunk(key, chunk, now_s)
        if earlier_chunks is None:
            return None
        if not (self._should_adopt(*key) and self._reserve_capacity()):
            self._record_ignored_packets(key, len(chunk) + sum(map(len, earlier_chunks)), now_s)
            return None
        link = self._adopt_transmitter(*key)
        for earlier_chunk in earlier_chunks:
            link.process_chunk(earlier_chunk, now_s)
        return link

    def _should_adopt(self, source: Transport, transmitter_id: str) -> bool:
        if self._settings.adopt_unknown is not None:
            return self._settings.adopt_unknown
        # A receiver also overhears phones and neighbors, which naming its link is meant to exclude.
        named_ids = (
            link.stream_id or link.transmitter_id or "" for link in self._named_links if link.source is source
        )
        named_receivers = {get_receiver_id(normalize_link_id(link_id)) for link_id in named_ids}
        is_new_receiver = get_receiver_id(normalize_link_id(transmitter_id)) not in named_receivers
        if "@" in transmitter_id and "" in named_receivers:
            is_new_receiver = (
                False  # A link that is named by a bare MAC address has yet to show its receiver.
            )
        return is_new_receiver or (source, transmitter_id) in self._adopted_earlier

    def _adopt_transmitter(self, source: Transport, transmitter_id: str) -> Link:
        name = (
            f"{transmitter_id} on {source.address.short_name}" if len(self._sources) > 1 else transmitter_id
        )
        link = self._create_link(
            name, self._settings.get_zone_name(None), source, transmitter_id, is_named=False
        )
        self.links = [*self.links, link]
        self._links_by_id[source, normalize_link_id(transmitter_id)] = link
        self._ignored.pop((source, transmitter_id), None)
        return link

    def _reserve_capacity(self) -> bool:
        """Return whether another link may be adopted, after evicting a lost one if necessary."""
        adopted_links, limit = self.links[len(self._named_links) :], self._settings.max_unknown_links
        if len(adopted_links) < limit:
            return True
        lost_links = (link for link in adopted_links if link.loss_reason)
        if oldest := min(lost_links, key=lambda link: (link.is_supervised, link.last_packet_s), default=None):
            self._set_links([link for link in self.links if link is not oldest])
        else:
            self._emit_notice(f"Unknown links past max_unknown_links ({limit}) are ignored")
        return oldest is not None

    def _record_ignored_packets(self, key: TransmitterKey, packet_count: int, now_s: float) -> None:
        packet_count += self._ignored.pop(key, (now_s, 0))[1]
        self._ignored[key] = now_s, packet_count
        if len(self._ignored) > MAX_IGNORED_COUNT:
            del self._ignored[next(iter(self._ignored))]
        is_reportable = self._settings.adopt_unknown is None and len(self._notices) < MAX_IGNORED_COUNT
        if is_reportable and packet_count >= _MIN_NOTICE_PACKET_COUNT:
            self._emit_notice(f"{key[1]} on {key[0].name} is not watched; to watch it, give a link that id")

    def _emit_notice(self, reason: str) -> None:
        if reason not in self._notices:
            self._notices.add(reason)
            self._emit("notice", reason=reason)
