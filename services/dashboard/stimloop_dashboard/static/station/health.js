// Renders the dose, each link's health and each stage's latency.

import { capitalize, createBadge, createElement, setChildren, setText } from "../dom.js";

const STAGES = ["pose", "features", "classifier", "trigger", "capture_to_relay"];
const HEALTH_STYLES = { ok: ["good", "Working"], fault: ["bad", ""], unknown: ["unsure", ""] };
const DELIVERY_NOTE_BY_MODE = {
  sham: "“Delivered” means that the relay acknowledged the order. In sham mode its pin stays low.",
  blinded:
    "“Delivered” means that the relay acknowledged the order. The trial’s allocation, which is hidden, decides whether its pin rises.",
};
const DEFAULT_DELIVERY_NOTE =
  "“Delivered” means that the relay acknowledged its pin’s edge, not that current flowed.";
export const VIRTUAL_RELAY_NOTE = "This relay is virtual: nobody is stimulated.";

export function renderDose(parts, { dose, setup, virtual_relay: virtual }) {
  parts.dose.hidden = Boolean(setup?.practice);
  for (const { period, pulses, limit } of dose) {
    setText(parts[`dose-${period}`], `${pulses} of ${limit}`);
    Object.assign(parts[`bar-${period}`], { max: limit, value: pulses });
  }
  setText(
    parts.meaning,
    `${DELIVERY_NOTE_BY_MODE[setup?.mode] ?? DEFAULT_DELIVERY_NOTE} ${virtual ? VIRTUAL_RELAY_NOTE : ""}`,
  );
}

function createRow(name, ...cells) {
  const head = createElement("th", { scope: "row" }, capitalize(name.replaceAll("_", " ")));
  return createElement("tr", {}, head, ...cells.map((cell) => createElement("td", {}, cell)));
}

export function renderHealth(parts, { health, latency_ms: latency }) {
  const healthRows = health.map(({ name, state, words: text }) => {
    const [tone, defaultText] = HEALTH_STYLES[state];
    return createRow(
      name,
      createBadge(tone, text === "virtual" ? "Virtual" : text || defaultText, "plain"),
    );
  });
  setChildren(parts.health, healthRows);
  const formatMs = (value) => value?.toFixed(value < 1 ? 2 : 1) ?? "–";
  const latencyRows = STAGES.map((stage) => {
    const { p50, p99, count } = latency[stage] ?? {};
    return createRow(stage, formatMs(p50), formatMs(p99), count ?? "–");
  });
  setChildren(parts.latency, latencyRows);
}
