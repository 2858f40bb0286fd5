"""Intrusions on real recordings, against the targets in docs/figures.md."""

import numpy as np
import pytest

import wavesight
from tests.support.homes import ALL_PLACEMENTS, read_room
from tests.support.intrusion_data import (
    decimate_link,
    insert_gaps,
    raises_intrusion,
    read_empty_links,
    read_looped_clips,
)
from tests.support.source_data import read_walks
from wavesight.intrusion.alarm import KNOWN_MOVER_LOG_ODDS

pytestmark = pytest.mark.usefixtures("data")


@pytest.fixture(scope="module")
def walk_links(data):
    return [link for _, link in read_walks()]


def test_every_walk_raises_intrusion_at_full_rate_and_10_hz(walk_links):
    assert len(walk_links) == 37
    assert all(map(raises_intrusion, walk_links)) and all(map(raises_intrusion_with_context, walk_links))
    assert all(raises_intrusion(decimate_link(link, 10)) for link in walk_links)


@pytest.mark.parametrize("rate_hz", [20, 33, 50])
def test_every_decimated_walk_raises_intrusion(walk_links, rate_hz):
    assert all(raises_intrusion(decimate_link(link, rate_hz) or link) for link in walk_links)


def test_empty_rooms_raise_no_intrusion_at_full_rate_and_10_hz():
    links = [
        (file, variant)
        for _, file, link in read_empty_links()
        for variant in (link, decimate_link(link, 10))
        if variant
    ]
    assert len(links) > 60
    assert [file for file, link in links if raises_intrusion(link)] == []


def read_rooms(data, name):
    return [wavesight.read(path)[0] for path in sorted(data.glob(f"homes/rooms/*/{name}.npz"))]


def test_walks_with_3_s_gaps_raise_intrusion(data):
    links = read_rooms(data, "walk")
    assert len(links) == 11
    assert all(raises_intrusion(insert_gaps(link, 3, 3)) for link in links)


@pytest.mark.parametrize("placement", ALL_PLACEMENTS)
def test_room_walk_raises_intrusion_within_30_s_at_10_hz_and_with_context(placement):
    link = read_room(placement, "walk")
    link = link[link.time_s <= 30]
    assert raises_intrusion(link) and raises_intrusion(decimate_link(link, 10))
    assert raises_intrusion_with_context(link)


def raises_intrusion_with_context(link):
    analyzer = wavesight.Analyzer()
    analyzer.decider.prior_log_odds = KNOWN_MOVER_LOG_ODDS
    return bool(analyzer.feed(link).intrusions + analyzer.finish().intrusions)


def test_empty_rooms_with_3_s_gaps_raise_no_intrusion(data):
    links = read_rooms(data, "empty") + read_rooms(data, "baseline")
    assert len(links) == 20
    assert not any(raises_intrusion(insert_gaps(link, 3, 3)) for link in links)


def test_csibench_detection_and_false_alarm_rates_meet_targets():
    clips = read_looped_clips()
    rows = [(clip.label == "human", clip.device == "HP", raises_intrusion(clip.link)) for clip in clips]
    is_human, is_hp, has_intrusion = np.array(rows).T
    assert has_intrusion[is_human].mean() >= 0.6
    assert has_intrusion[~is_human].mean() <= 0.2
    assert has_intrusion[~is_human & is_hp].mean() <= 0.15
