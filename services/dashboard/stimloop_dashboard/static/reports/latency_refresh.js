// Keeps the latency page up to date while its session runs.

import { getById, setTextOrHide } from "../dom.js";
import { replaceCharts } from "./charts.js";

const REFRESH_INTERVAL_MS = 10_000;
const checkbox = getById("follow");

async function refreshCharts() {
  if (checkbox.checked && !document.hidden) {
    const response = await fetch(checkbox.dataset.address).catch(() => null);
    const page = new DOMParser().parseFromString(
      response?.ok ? await response.text() : "",
      "text/html",
    );
    const newContent = page.getElementById("account");
    setTextOrHide(
      getById("not-following"),
      newContent ? "" : "The dashboard does not answer. These figures are old.",
    );
    if (newContent && !page.getElementById("follow"))
      return location.assign(checkbox.dataset.address);
    if (newContent) replaceCharts(getById("account"), newContent);
  }
  setTimeout(refreshCharts, REFRESH_INTERVAL_MS);
}

setTimeout(refreshCharts, REFRESH_INTERVAL_MS);
