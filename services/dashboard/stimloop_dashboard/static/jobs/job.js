// Polls a running job, and reloads the page when it ends.

import { sendRequest } from "../api.js";
import { getById, setText } from "../dom.js";

const POLL_INTERVAL_MS = 1000;

async function pollJob() {
  try {
    const {
      state,
      percent,
      words: text,
    } = await sendRequest("GET", getById("job").dataset.address);
    if (state !== "running") return location.reload();
    getById("done").value = percent ?? 0;
    setText(getById("words"), text || "Working…");
  } catch ({ message }) {
    setText(getById("words"), message);
  }
  setTimeout(pollJob, POLL_INTERVAL_MS);
}

pollJob();
