// Switches between the therapist's and the patient's view in place, so the camera stays open.

import { getById } from "../dom.js";
import { stopOrAlert } from "../stop.js";

let leavingByButton = false;

function enterFullScreen() {
  document.documentElement.requestFullscreen?.().catch(() => {}); // The view works in a window too.
}

function leaveFullScreen() {
  if (!document.fullscreenElement) return;
  leavingByButton = true;
  document.exitFullscreen();
}

export function bindViewControls(station, parts) {
  const fullScreenButton = getById("full-screen");
  parts["patient-view"].onclick = () => {
    document.body.dataset.view = "patient";
    getById("therapist-view").focus();
    enterFullScreen();
  };
  getById("therapist-view").onclick = () => {
    document.body.dataset.view = "therapist";
    parts["patient-view"].focus();
    leaveFullScreen();
  };
  // A window, since a tab would hide this page, and a hidden page gets no frames from its camera.
  parts["second-screen"].onclick = () =>
    open(`/stations/${station}/patient`, "", "noopener,width=1000,height=640");
  fullScreenButton.hidden = !document.fullscreenEnabled;
  fullScreenButton.onclick = () =>
    document.fullscreenElement ? leaveFullScreen() : enterFullScreen();
  document.addEventListener("fullscreenchange", () => {
    fullScreenButton.textContent = document.fullscreenElement ? "Leave full screen" : "Full screen";
    // In full screen the browser consumes Esc, and this event is the page's only notification.
    if (!document.fullscreenElement && !leavingByButton) stopOrAlert();
    leavingByButton = false;
  });
}
