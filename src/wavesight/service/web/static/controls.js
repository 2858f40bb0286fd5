// Buttons that send commands. The server enforces the PIN; `pinRule` decides only when to ask for it.

import { confirmCommand } from "./dialog.js";
import { createHtml, createIcon, requestJson, selectElement, showToast } from "./dom.js";

const APPLIANCE_STYLES = { vacuum: ["Vacuum", "robot"], fan: ["Fan", "fan"] };
const LINK_ACTIONS = {
  reset_baseline: {
    label: "Reset",
    title: "Reset the quiet room for",
    text: "The link learns it again by itself. Until then it may miss slight motion and people who sit still.",
    toast: "The quiet room will be learned again",
  },
  roll_back_model: {
    label: "Roll back",
    title: "Undo the last learning for",
    text: "The link goes back to how it told people from pets before, and pauses learning. False alarms may return.",
    toast: "Rolled back",
  },
  reset_learning: {
    label: "Forget all",
    title: "Forget all movers for",
    text: "This deletes the link's samples and all that it learned from them, and cannot be undone. Do it after moving a radio.",
    toast: "Learning starts again",
  },
};
let currentAlarm;

export function setAlarmStatus(alarm) {
  currentAlarm = alarm;
}

// The command is stored on the element, so that an update in place cannot leave a stale handler.
export const createCommandButton = (command, attributes, ...children) =>
  createHtml("button", { "data-command": JSON.stringify(command), ...attributes }, ...children);

export function createZoneButtons(zone) {
  const applianceButtons = Object.entries(APPLIANCE_STYLES).map(([appliance, [label, iconName]]) => {
    const isRunning = zone.context.includes(appliance);
    const command = {
      path: "context",
      body: { zone: zone.name, appliance, running: !isRunning },
      pinRule: isRunning ? "never" : "armed",
      title: `${label} running in ${zone.name}?`,
      toast: isRunning ? `${label} is off` : `${label} is running. Clear signs of a person still raise the alarm`,
    };
    return createCommandButton(command, { "aria-pressed": isRunning, "aria-label": `${label} is running` }, createIcon(iconName), label);
  });
  const bypass = { path: "bypass", body: { zone: zone.name, bypassed: !zone.bypassed } };
  const details = zone.bypassed ? { pinRule: "never", toast: "Bypass ended" } : {
    pinRule: "always",
    label: "Bypass",
    title: `Bypass ${zone.name}?`,
    text: "Nobody in this zone will raise the alarm, until you next disarm.",
  };
  const bypassButton = createCommandButton({ ...bypass, ...details }, { "aria-pressed": zone.bypassed, "data-tone": "amber" }, createIcon("bypass"), "Bypass");
  return createHtml("div", { class: "toggles", role: "group", "aria-label": zone.name }, ...applianceButtons, bypassButton);
}

export function createLinkButton(link, action) {
  const { title, ...details } = LINK_ACTIONS[action];
  const command = { ...details, path: "link", body: { link: link.name, action }, pinRule: "armed", title: `${title} ${link.name}?` };
  return createCommandButton(command, { class: "text-button" }, details.label);
}

selectElement("main").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-command]");
  if (!button) return;
  const { pinRule, label, toast, ...command } = JSON.parse(button.dataset.command);
  const needsPin = currentAlarm.needs_pin && (pinRule === "always" || (pinRule === "armed" && currentAlarm.mode !== null));
  const onSuccess = () => toast && showToast(toast);
  if (needsPin || command.text) confirmCommand({ ...command, confirmLabel: label, needsPin, onSuccess });
  else requestJson(command.path, command.body).then(onSuccess, (error) => showToast(error.message));
});
