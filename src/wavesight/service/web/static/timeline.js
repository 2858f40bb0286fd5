// Past events, and the buttons that label a motion's source.

import { createCommandButton } from "./controls.js";
import { SOURCE_STYLES, createHtml, createRow, formatDuration, joinDetails, requestJson, selectElement, setPressedButton, showToast, updateChildren } from "./dom.js";

const PAGE_SIZE = 50;
const MAX_EVENT_COUNT = 1000;
const LABELS = ["human", "pet", "robot", "fan"];
const EVENT_STYLES = {
  intrusion: ["human", "blue"], activity: ["wave", "blue"], zone_entry: ["pin", "blue"],
  link_up: ["link", "green"], link_lost: ["lost", "amber"], link_changed: ["link", "muted"],
  disarmed: ["open", "muted"], arming: ["shield", "amber"], armed_home: ["home", "green"], armed_away: ["shield", "green"],
  pending: ["bell", "red"], triggered: ["bell", "red"], pin_wrong: ["warn", "amber"],
  bypass: ["bypass", "amber"], context: ["robot", "violet"], model_adopted: ["learn", "green"],
  model_rolled_back: ["learn", "muted"], learning_reset: ["learn", "muted"], baseline_reset: ["learn", "muted"],
};
let view = "all", eventCount = PAGE_SIZE, renderedRevision = null, latestRequestId = 0;

function formatDay(date) {
  const daysAgo = Math.round((new Date().setHours(0, 0, 0, 0) - new Date(date).setHours(0, 0, 0, 0)) / 864e5);
  return ["Today", "Yesterday"][daysAgo] ?? date.toLocaleDateString([], { weekday: "long", day: "numeric", month: "long" });
}

function createFeedbackButtons(event) {
  const buttons = LABELS.map((label) => {
    const isPressed = event.label === label;
    const body = { id: event.id, label: isPressed ? null : label };
    const pinRule = body.label === "human" ? "never" : "armed";
    const toast = isPressed ? "Example removed" : "Saved as an example to learn from";
    const command = { path: "feedback", body, pinRule, title: "PIN to mark this motion", toast };
    return createCommandButton(command, { "aria-pressed": isPressed }, SOURCE_STYLES[label][0]);
  });
  return createHtml("div", { class: "toggles", role: "group", "aria-label": "That was" }, createHtml("small", {}, "That was"), ...buttons);
}

function createEventRow(event) {
  let [title, iconName, tone] = [event.text, ...(EVENT_STYLES[event.state ?? event.type] ?? (event.alert ? ["warn", "red"] : ["info", "muted"]))];
  let detail = joinDetails(event.zone, event.link !== event.zone && event.link, event.by && !title.includes(event.by) && `by ${event.by}`);
  if (event.type === "motion_end") {
    [title, iconName, tone] = SOURCE_STYLES[event.source];
    detail = joinDetails(event.zone, formatDuration(event.duration_s), event.distance_m >= 0.5 && `${event.distance_m.toFixed(1)} m`);
  }
  const timeElement = createHtml("time", {}, new Date(event.time * 1000).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" }));
  const content = [createHtml("b", {}, title), createHtml("small", {}, joinDetails(detail, event.simulated && "simulated"))];
  return createHtml("li", { "data-tone": tone, "data-type": event.type }, createRow(iconName, content, timeElement), event.clip && createFeedbackButtons(event));
}

async function loadEvents() {
  const requestId = ++latestRequestId;
  const events = await requestJson(`events?view=${view}&count=${eventCount}`);
  if (requestId !== latestRequestId) return;
  const rows = [];
  let day;
  for (const event of events) {
    const name = formatDay(new Date(event.time * 1000));
    if (name !== day) rows.push(createHtml("li", { class: "day" }, (day = name)));
    rows.push(createEventRow(event));
  }
  updateChildren(selectElement("#events"), rows.length ? rows : [createHtml("li", { class: "empty" }, "Nothing yet")]);
  selectElement("#older").hidden = events.length < eventCount || eventCount >= MAX_EVENT_COUNT;
}

const reloadEvents = () => loadEvents().catch((error) => showToast(error.message));

export function refreshTimeline(revision) {
  if (revision === renderedRevision) return;
  renderedRevision = revision;
  reloadEvents();
}

selectElement("#views").onclick = ({ target }) => {
  if (!target.dataset.view) return;
  [view, eventCount] = [target.dataset.view, PAGE_SIZE];
  setPressedButton(selectElement("#views").children, target);
  reloadEvents();
};
selectElement("#older").onclick = () => {
  eventCount = Math.min(2 * eventCount, MAX_EVENT_COUNT);
  reloadEvents();
};
