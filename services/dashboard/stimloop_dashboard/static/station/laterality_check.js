// Checks left and right: by one raised hand, or by the trigger's timed check where required.

import { capitalize } from "../dom.js";

const { landmarks } = JSON.parse(document.getElementById("body").textContent);
const MIN_CONSECUTIVE_POSES = 5;
const HAND_CHECK_TIMEOUT_MS = 20_000;
const getOppositeSide = (side) => (side === "left" ? "right" : "left");

function detectRaisedHand(points) {
  const getY = (side, joint) => points[landmarks.indexOf(`${side.toUpperCase()}_${joint}`)][1];
  const raised = ["left", "right"].filter((side) => getY(side, "WRIST") < getY(side, "SHOULDER"));
  return raised.length === 1 ? raised[0] : null;
}

const formatMirrorWarning = (requestedSide) =>
  `The ${getOppositeSide(requestedSide)} hand seemed to rise. If it really was the ${requestedSide}, the picture is mirrored.`;

/** Detects a mirrored camera. `state` is { tone, text, cue, flip }; `cue` is for the patient. */
export class RaisedHandCheck {
  #requestedSide = null;
  #requestedAt = 0;
  #recentDetections = [];
  #outcome = null;

  start(hands) {
    [this.#requestedSide, this.#requestedAt] = [
      hands === "left" ? "left" : "right",
      performance.now(),
    ];
    [this.#recentDetections, this.#outcome] = [[], null];
  }

  cancel() {
    this.#requestedSide = null;
  }

  processPose({ points }) {
    if (!this.#requestedSide || !points) return;
    const hand = detectRaisedHand(points);
    this.#recentDetections = [...this.#recentDetections, hand].slice(-MIN_CONSECUTIVE_POSES);
    if (
      !hand ||
      this.#recentDetections.filter((detection) => detection === hand).length <
        MIN_CONSECUTIVE_POSES
    )
      return;
    this.#outcome =
      hand === this.#requestedSide
        ? { tone: "good", text: `The ${hand} hand was seen on the ${hand}.` }
        : { tone: "warn", text: formatMirrorWarning(this.#requestedSide), flip: true };
    this.#requestedSide = null;
  }

  get state() {
    if (this.#requestedSide && performance.now() - this.#requestedAt > HAND_CHECK_TIMEOUT_MS) {
      this.#requestedSide = null;
      this.#outcome = { tone: "warn", text: "No hand was seen above its shoulder." };
    }
    if (this.#requestedSide)
      return {
        tone: "info",
        text: "Waiting for the hand.",
        cue: `Raise your ${this.#requestedSide} hand`,
      };
    return (
      this.#outcome ?? {
        tone: "idle",
        text: "Optional: one raised hand shows whether the camera mirrors.",
      }
    );
  }
}

export function getTimedCheckState(check) {
  if (!check) {
    const text =
      "Needed before arming: the patient raises a hand on cue, which shows that the picture is live.";
    return { tone: "warn", text };
  }
  const { outcome, why: reason, raised, answered, cues } = check;
  if (outcome === "passed") return { tone: "good", text: "The picture is live, and not mirrored." };
  if (outcome === "other_hand")
    return {
      tone: "warn",
      text: `${reason} If the patient did as asked, the picture is mirrored.`,
      flip: true,
    };
  if (outcome === "failed") return { tone: "warn", text: `${capitalize(reason)} Try again.` };
  const cue = raised ? `Raise your ${raised} hand, and keep it up` : "Hands down, and wait";
  return { tone: "info", text: `${answered} of ${cues} cues answered.`, cue };
}

const CUES_BY_SENSOR = {
  imu: ["Stand still", "March on the spot"],
  emg: ["Relax, and wait", "Tighten, and keep it tight"],
};

/** Returns the timed check's state for a wearable on the network. */
export function getSensorCheckState(check, sensor) {
  if (!check)
    return {
      tone: "warn",
      text: "Needed before arming: the patient moves on cue, which shows that the signal is live.",
    };
  if (check.outcome === "passed") return { tone: "good", text: "The signal is live." };
  const state = getTimedCheckState(check);
  return state.cue ? { ...state, cue: CUES_BY_SENSOR[sensor][check.raised ? 1 : 0] } : state;
}
