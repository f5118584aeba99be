// Stop, on every page: the top bar's button and Esc.

import { requestStop } from "./api.js";
import { createElement, getById, showToast } from "./dom.js";

const stopErrors = new Map();

/**
 * Stops `station`, or all stations if it is empty. On failure, shows an alert until a Stop that
 * covers that station succeeds.
 */
export async function stopOrAlert(station = "", action = "stop") {
  try {
    await requestStop(station, action);
    if (!station) stopErrors.clear();
    stopErrors.delete(station);
    // If the state store is down, no station state is shown and this is the only confirmation.
    if (action === "stop")
      showToast(station ? `Stop accepted for station ${station}.` : "Stop accepted.");
  } catch ({ message }) {
    stopErrors.set(
      station,
      message.includes("relay") ? message : `${message} Press the relay’s button.`,
    );
    showToast("");
  }
  const alarm = getById("stop-failed");
  const headline = createElement("strong", {}, "STOP FAILED. ");
  alarm.replaceChildren(headline, [...new Set(stopErrors.values())].join(" "));
  alarm.hidden = stopErrors.size === 0;
}

getById("stop-all").onclick = () => stopOrAlert();
addEventListener(
  "keydown",
  ({ key, repeat }) => key === "Escape" && !repeat && stopOrAlert(),
  true,
);
