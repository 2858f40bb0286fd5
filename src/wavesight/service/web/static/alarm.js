// The alarm card.

import { confirmCommand } from "./dialog.js";
import { formatCount, requestJson, selectElement, setText, showToast } from "./dom.js";

const STATE_STYLES = {
  disarmed: ["Disarmed", "open", "muted"],
  arming: ["Arming", "shield", "amber"],
  armed_home: ["Armed home", "home", "green"],
  armed_away: ["Armed away", "shield", "green"],
  pending: ["Person detected", "bell", "red"],
  triggered: ["Alarm!", "bell", "red"],
};
const MODE_BY_ACTION = { disarm: null, arm_home: "armed_home", arm_away: "armed_away" };
const buttons = document.querySelectorAll("[data-action]");
let currentAlarm, zones = [];

function describeAlarm(alarm) {
  const remainingText = `${Math.ceil(alarm.remaining_s)} s`;
  const watchedZones = zones.filter((zone) => zone.watched);
  const availableCount = watchedZones.filter((zone) => zone.available).length;
  if (alarm.state === "disarmed") return "Sensing, but no alarm will sound";
  if (alarm.state === "arming") return `${remainingText} to leave`;
  if (alarm.state === "pending") return `${alarm.zone} · alarm in ${remainingText}`;
  if (alarm.state === "triggered") return `${alarm.cause === "tamper" ? "Link lost" : "Person detected"} in ${alarm.zone}`;
  if (availableCount < watchedZones.length) return `Blind in ${watchedZones.length - availableCount} of ${watchedZones.length} zones`;
  return `Watching ${formatCount(availableCount, "zone")}`;
}

// Returns the state's title while the alarm is pending or triggered, and otherwise null.
export function renderAlarm(alarm, latestZones = zones) {
  [currentAlarm, zones] = [alarm, latestZones];
  const [title, iconName, tone] = STATE_STYLES[alarm.state];
  const isDegraded = tone === "green" && zones.some((zone) => zone.bypassed || (zone.watched && !zone.available));
  Object.assign(selectElement("#alarm").dataset, { state: alarm.state, tone: isDegraded ? "amber" : tone });
  setText(selectElement("#alarm-state"), title);
  setText(selectElement("#alarm-detail"), describeAlarm(alarm));
  selectElement(".dial use").setAttribute("href", `#i-${iconName}`);
  selectElement(".ring circle").style.strokeDasharray = `${alarm.delay_s ? (100 * alarm.remaining_s) / alarm.delay_s : 0} 100`;
  for (const button of buttons) {
    const active = MODE_BY_ACTION[button.dataset.action] === alarm.mode;
    button.setAttribute("aria-pressed", active);
    // While the alarm counts down or sounds, highlight the button that ends it.
    button.classList.toggle("selected", tone === "red" ? button.dataset.action === "disarm" : active);
  }
  return tone === "red" ? title : null;
}

for (const button of buttons) {
  button.onclick = () => {
    const body = { action: button.dataset.action };
    if (MODE_BY_ACTION[body.action] === currentAlarm.mode) return;
    if (currentAlarm.needs_pin && currentAlarm.mode !== null) {
      const title = body.action === "disarm" ? "PIN to disarm" : "PIN to change mode";
      confirmCommand({ title, needsPin: true, path: "alarm", body, onSuccess: renderAlarm });
    } else {
      requestJson("alarm", body).then(renderAlarm, (error) => showToast(error.message));
    }
  };
}
