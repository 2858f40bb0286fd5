"""The dashboard in headless Chromium, on a phone's screen."""

import re

import httpx
import numpy as np
import pytest

from tests.support.service import PIN, UdpNode, WebhookServer, find_program, wait_until
from wavesight.adaptation.assessment import STATUS_ORDER
from wavesight.detection.baseline import LinkBaseline
from wavesight.service.learning import files
from wavesight.source.adapted import INPUT_COUNT, Correction

CHROMIUM_FLAGS = (
    "--disable-background-networking --disable-component-update --disable-sync --disable-quic --disable-gpu"
)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    executable = find_program("chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=[*CHROMIUM_FLAGS.split(), "--no-proxy-server"]
        )


@pytest.fixture
def phone(browser, stack):
    page = stack.enter_context(
        browser.new_context(viewport={"width": 360, "height": 740}, has_touch=True)
    ).new_page()
    page.set_default_timeout(120_000)
    page.errors, page.urls = [], []
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("request", lambda request: page.urls.append(request.url))
    return page


def wait_for_text(page, text):
    page.get_by_text(text).locator("visible=true").first.wait_for()


def type_pin(page, pin):
    for key in [*pin, "OK"]:
        page.get_by_role("button", name=key, exact=True).tap()


def test_login_arming_and_feedback_work_on_a_phone(phone, start_monitor, walk_path, pin_hash, tmp_path):
    monitor = start_monitor(
        links={"door": {"source": f"replay:{walk_path}", "zone": MARKUP}},
        alarm={"pin_hash": pin_hash, "exit_delay_s": 3600},
        dashboard={"port": 0, "password_hash": pin_hash},
        speed=3,
        loop=True,
    )
    phone.goto(monitor.url)
    phone.get_by_label("Password").fill(PIN)
    phone.get_by_role("button", name="Log in").tap()
    wait_for_text(phone, "moving")
    assert phone.locator(".zone h3").text_content() == MARKUP
    assert phone.locator("#simulated").is_visible()

    phone.get_by_role("button", name="Away").tap()
    wait_for_text(phone, "to leave")
    phone.get_by_role("button", name="Disarm").tap()
    type_pin(phone, "1111")
    wait_for_text(phone, "wrong PIN")
    assert monitor.snapshot()["alarm"]["state"] == "arming"
    type_pin(phone, PIN)
    wait_for_text(phone, "no alarm will sound")

    phone.get_by_role("button", name="Timeline").tap()
    wait_for_text(phone, "Wrong PIN from dashboard")
    phone.get_by_role("button", name="Pet").last.tap()
    phone.get_by_role("button", name="Pet", pressed=True).wait_for()
    assert len(list(tmp_path.glob("state/feedback/home/pet/*.npz"))) == 1
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    phone.get_by_role("button", name="Links").tap()
    wait_for_text(phone, " Hz")

    monitor.stop()
    wait_for_text(phone, "out of date")
    assert (phone.errors, phone.locator("main img").count()) == ([], 0)
    assert all(url.startswith(monitor.url) for url in phone.urls), "the page must need no outside assets"


def test_lost_link_is_shown_as_unavailable(phone, start_monitor, udp, port, auto_close):
    monitor, node = (
        start_monitor(udp, dashboard={"port": 0}, alarm={"exit_delay_s": 0}),
        auto_close(UdpNode(port)),
    )
    phone.goto(monitor.url)
    wait_for_text(phone, re.compile("No motion|Quiet"))
    phone.get_by_role("button", name="Away").tap()
    node.close()
    wait_for_text(phone, "No signal")
    wait_for_text(phone, "Blind in 1 of 1")


def test_bypass_needs_pin_and_is_marked_until_disarm(phone, start_monitor, udp, pin_hash):
    alarm = {"pin_hash": pin_hash, "exit_delay_s": 3600}
    monitor = start_monitor(udp, links={"a": {"id": "1", "zone": MARKUP}}, alarm=alarm, dashboard={"port": 0})
    phone.goto(monitor.url)
    phone.get_by_role("button", name="Vacuum").tap()
    phone.get_by_role("button", name="Vacuum", pressed=True).wait_for()
    phone.get_by_role("button", name="Bypass").tap()
    type_pin(phone, PIN)
    wait_for_text(phone, f"Bypassed if you arm within the hour: {MARKUP}")
    phone.get_by_role("button", name="Away").tap()
    wait_for_text(phone, "Bypassed until you disarm")
    phone.get_by_role("button", name="Fan").tap()
    type_pin(phone, PIN)
    phone.get_by_role("button", name="Fan", pressed=True).wait_for()
    assert monitor.snapshot()["zones"][0]["context"] == ["fan", "vacuum"]
    monitor.command("disarm", PIN)
    phone.get_by_role("button", name="Bypass", pressed=False).wait_for()
    assert (phone.errors, phone.locator("#problems p, main img").count()) == ([], 0)


def test_keyboard_focus_survives_updates_of_a_zone_card(phone, start_monitor, udp):
    phone.goto(start_monitor(udp, dashboard={"port": 0}).url)
    phone.get_by_role("button", name="Fan").focus()
    for is_pressed in (True, False):
        phone.keyboard.press("Enter")
        phone.get_by_role("button", name="Fan", pressed=is_pressed).wait_for()


def store_learned_link(state_directory, name, status, advice):
    """Store what takes a monitor days to learn: an adopted model and its assessment."""
    high_rate = 0.5 if status == "reliable" else 12.1
    assessment = {
        "status": status,
        "false_alarms_per_week": {"value": 0.02, "low": 0.001, "high": high_rate, "count": 40},
        "people_found": {"value": 0.996, "low": 0.899, "high": 0.9999, "count": 1},
        "advice": advice,
    }
    report = files.AdaptationReport(person_samples=1, other_samples=40, days=6, assessment=assessment)
    models = [files.ModelVersion(version=1, adopted_at=1.8e9)]
    record = files.LearningRecord(
        name=name, zone=name, is_replay=False, baseline=LinkBaseline().to_dict(), models=models, report=report
    )
    inputs, weights = np.ones((1, 1, INPUT_COUNT)), np.zeros((1, INPUT_COUNT + 2))
    correction = Correction(
        inputs, inputs, inputs, weights, np.ones((1, 1)), np.zeros((1, 1), int), np.array([], str)
    )
    directory = files.get_link_directory(state_directory, name, is_replay=False)
    files.write_record(directory, record, {1: correction})


def test_learning_view_shows_every_status_and_rolls_back(phone, start_monitor, udp, tmp_path):
    for status in STATUS_ORDER:
        store_learned_link(tmp_path / "state", status, status, MARKUP)
    monitor = start_monitor(udp, links={name: {"id": name} for name in STATUS_ORDER}, dashboard={"port": 0})
    phone.goto(monitor.url)
    wait_for_text(phone, "Expect false alarms here")
    phone.get_by_role("button", name="Learning").tap()
    assert len(set(phone.locator("#learning .state-text").all_text_contents())) == len(STATUS_ORDER)
    card = phone.locator("#learning article", has_text="inseparable")
    for text in ("Cannot always tell", MARKUP, "Still learning", "1 sample of people and 40 of other"):
        assert text in card.text_content()
    assert card.locator(".estimates div > *").all_text_contents() == [
        *("False alarms a week", "0.1", "likely 0\N{EN DASH}13"),
        *("People found", "99%", "likely 89%\N{EN DASH}100%"),
    ]
    assert phone.evaluate("document.documentElement.scrollWidth") == 360

    card.get_by_role("button", name="Forget all").tap()
    phone.get_by_role("button", name="Cancel").tap()
    for label, event_type in [("Reset", "baseline_reset"), ("Roll back", "model_rolled_back")]:
        card.get_by_role("button", name=label).tap()
        phone.get_by_role("dialog").get_by_role("button", name=label).tap()
        monitor.events.wait_for(event_type, link="inseparable", by="dashboard")
    wait_for_text(phone, "Learning resumes after")
    assert card.get_by_role("button", name="Roll back").count() == 0
    assert not monitor.events.select("learning_reset")
    assert (phone.errors, phone.locator("main img").count()) == ([], 0)


def test_cross_site_requests_cannot_arm(phone, start_monitor, udp, auto_close):
    monitor, other_site = start_monitor(udp, dashboard={"port": 0}), auto_close(WebhookServer())
    responses = []
    phone.on("response", lambda response: responses.append((response.url, response.status)))
    phone.goto(other_site.url)
    form = """(url) => {
        document.body.innerHTML = `<form method=post enctype=text/plain action=${url}>
            <input name='{"action": "arm_away", "x": "' value='"}'></form>`;
        const [headers, body] = [{"Content-Type": "application/json"}, '{"action": "arm_away"}'];
        return fetch(url, {method: "POST", headers, body}).then(() => "sent", () => "blocked");
    }"""
    assert phone.evaluate(form, f"{monitor.url}api/alarm") == "blocked"
    phone.evaluate("document.forms[0].submit()")
    wait_for_text(phone, "other sites")
    assert wait_until(lambda: responses[-1]) == (f"{monitor.url}api/alarm", 403)
    assert monitor.snapshot()["alarm"]["state"] == "disarmed"


@pytest.mark.parametrize(
    "fail_request",
    [lambda route: route.abort(), lambda route: route.fulfill(status=502, body="Bad Gateway")],
    ids=["network", "proxy"],
)
def test_failed_logout_warns_and_retries_until_revoked(phone, start_monitor, udp, pin_hash, fail_request):
    monitor = start_monitor(udp, dashboard={"port": 0, "password_hash": pin_hash})
    phone.goto(monitor.url)
    phone.get_by_label("Password").fill(PIN)
    phone.get_by_role("button", name="Log in").tap()
    wait_for_text(phone, "Disarmed")
    cookies = {cookie["name"]: cookie["value"] for cookie in phone.context.cookies()}

    def get_session_status():
        return httpx.get(f"{monitor.url}api/state", cookies=cookies, trust_env=False, timeout=60).status_code

    phone.route("**/api/logout", fail_request)
    phone.get_by_role("button", name="Log out").tap()
    wait_for_text(phone, "You are still logged in")
    assert get_session_status() == 200
    phone.unroute("**/api/logout")
    phone.get_by_text("Disarmed").first.wait_for(state="detached")
    phone.get_by_label("Password").wait_for()
    assert (get_session_status(), phone.context.cookies(), phone.errors) == (401, [], [])
    assert phone.locator("#logout-error").is_hidden()
