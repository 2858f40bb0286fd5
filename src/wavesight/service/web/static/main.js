// Polling, login and logout. When a poll fails, the page says so and dims the stale state.

import { renderAlarm } from "./alarm.js";
import { setAlarmStatus } from "./controls.js";
import { createHtml, createIcon, requestJson, selectElement, setPressedButton, setText, updateChildren } from "./dom.js";
import { renderLearning } from "./learning.js";
import { renderLiveView } from "./live.js";
import { refreshTimeline } from "./timeline.js";

const POLL_INTERVAL_MS = 500;
const LOGOUT_WARNING_DELAY_MS = 1000;
let previousAlertTitle = null;

function renderConnection(text, tone, problems) {
  setText(selectElement("#connection"), text);
  selectElement("#connection").dataset.tone = tone;
  updateChildren(selectElement("#problems"), problems.map((problem) =>
    createHtml("p", { class: "problem", "data-tone": tone === "red" ? tone : "amber" }, createIcon("warn"), createHtml("span", {}, problem))));
}

function describeBypasses({ alarm, zones }) {
  const names = zones.filter((zone) => zone.bypassed).map((zone) => zone.name);
  const period = alarm.mode === null ? "if you arm within the hour" : "until you disarm";
  return names.length ? [`Bypassed ${period}: ${names.join(", ")}. Nobody there will raise the alarm.`] : [];
}

function renderState(state) {
  setText(selectElement("#name"), state.name);
  selectElement("#simulated").hidden = !state.simulated;
  selectElement("#logout").hidden = !state.has_login;
  const alertTitle = renderAlarm(state.alarm, state.zones);
  document.title = alertTitle ?? `${state.name} · Wavesight`;
  if (alertTitle && alertTitle !== previousAlertTitle) selectElement("nav [data-tab=live]").click();
  previousAlertTitle = alertTitle;
  renderConnection("Live", "green", [...describeBypasses(state), ...state.problems]);
  setAlarmStatus(state.alarm);
  renderLiveView(state);
  renderLearning(state);
  refreshTimeline(state.revision);
}

async function pollState() {
  let failure = null;
  try {
    renderState(await requestJson("state"));
  } catch (error) {
    failure = error;
  }
  const unauthorized = failure?.status === 401;
  if (unauthorized) renderConnection("Locked", "muted", []);
  else if (failure) renderConnection("Offline", "red", ["The monitor does not answer. What is shown is out of date."]);
  selectElement("#login").hidden = !unauthorized;
  selectElement("main").hidden = unauthorized;
  selectElement("#logout").hidden ||= unauthorized;
  document.body.classList.toggle("stale", Boolean(failure));
  setTimeout(pollState, failure ? 2 * POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

// Only the server can revoke the session, so the page warns and retries until the server confirms.
async function endSession() {
  selectElement("#logout").disabled = true;
  setTimeout(() => (selectElement("#logout-error").hidden = false), LOGOUT_WARNING_DELAY_MS);
  try {
    await requestJson("logout", {});
    location.reload(); // Removes the home's state from the document.
  } catch {
    selectElement("#logout-error").hidden = false;
    setTimeout(endSession, 2 * POLL_INTERVAL_MS);
  }
}

selectElement("#login").onsubmit = async (event) => {
  event.preventDefault();
  const password = selectElement("#password").value;
  selectElement("#password").value = "";
  setText(selectElement("#login .error"), "");
  await requestJson("login", { password }).catch((error) => setText(selectElement("#login .error"), error.message));
};
selectElement("#logout").onclick = endSession;
for (const button of selectElement("nav").children) {
  button.onclick = () => {
    document.body.dataset.tab = button.dataset.tab;
    setPressedButton(selectElement("nav").children, button);
    scrollTo(0, 0);
  };
}
pollState();
