// The form that starts a session.

import { getById } from "../dom.js";
import { claimCamera } from "./camera.js";

const form = getById("start");

function renderSource() {
  const enabledInputs = [...form.querySelectorAll("[name=source]:enabled")];
  const selectedInput = enabledInputs.find(({ checked }) => checked) ?? enabledInputs[0];
  if (selectedInput) selectedInput.checked = true;
  for (const part of form.querySelectorAll("[data-source]")) {
    part.hidden = part.dataset.source !== selectedInput?.value;
    for (const field of part.querySelectorAll("input, select")) field.disabled = part.hidden;
  }
  if (getById("station"))
    form.dataset.send = `POST /api/stations/${getById("station").value}/session`;
}

if (form) {
  form.addEventListener("change", renderSource);
  form.addEventListener("sent", ({ detail: { station, session } }) => {
    claimCamera(session);
    location.assign(`/stations/${station}`);
  });
  renderSource();
}
