// The dialog that confirms a command, with a keypad if the command needs the PIN.

import { createHtml, requestJson, selectElement, setText } from "./dom.js";

const dialog = selectElement("#dialog");
const pinInput = selectElement("#pin");
let pendingCommand;

// Posts `body` to `path` once the user confirms, and passes the response to `onSuccess`.
export function confirmCommand({ title, text = "", confirmLabel = "OK", needsPin, path, body, onSuccess }) {
  pendingCommand = { path, body, onSuccess };
  setText(selectElement("#dialog-title"), title);
  setText(selectElement("#dialog-text"), text);
  setText(selectElement("#confirm"), confirmLabel);
  setText(selectElement("#dialog .error"), "");
  pinInput.hidden = pinInput.disabled = selectElement(".keys").hidden = !needsPin;
  selectElement("#confirm").hidden = needsPin;
  dialog.showModal();
}

function createKey(label, editValue, className = "") {
  const button = createHtml("button", { type: "button", class: className }, label);
  button.onclick = () => (pinInput.value = editValue(pinInput.value));
  return button;
}

const createDigitKey = (digit) => createKey(digit, (value) => value + digit);
selectElement(".keys").append(
  ...[..."123456789"].map(createDigitKey),
  createKey("Delete", (value) => value.slice(0, -1), "text-key"),
  createDigitKey("0"),
  createHtml("button", { class: "primary text-key" }, "OK"),
);
selectElement("#cancel").onclick = () => dialog.close();
dialog.onclose = () => (pinInput.value = "");

let isSubmitting = false; // A double tap must not roll back two models.
selectElement("#dialog form").onsubmit = async (event) => {
  event.preventDefault();
  if (isSubmitting) return;
  const [command, pin] = [pendingCommand, pinInput.value || null];
  [pinInput.value, isSubmitting] = ["", true];
  try {
    command.onSuccess(await requestJson(command.path, { ...command.body, pin }));
    if (command === pendingCommand) dialog.close();
  } catch (error) {
    setText(selectElement("#dialog .error"), error.message);
  } finally {
    isSubmitting = false;
  }
};
