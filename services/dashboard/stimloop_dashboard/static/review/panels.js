// Renders the review page's panels: the selected repetition's labels, and inter-rater agreement.

import {
  capitalize,
  createBadge,
  createElement,
  formatDuration,
  setChildren,
  setText,
} from "../dom.js";
import { createCriteriaTable, createPulseBadge, getVerdictStyle } from "../repetitions.js";
import { getLabelStyle } from "./timeline.js";

export const formatPreciseTime = (t) =>
  `${formatDuration(t)}.${String(Math.floor((t % 1) * 100 + 1e-6)).padStart(2, "0")}`;

const formatName = (name) => capitalize(name.replaceAll("_", " "));
const createMutedText = (text) => createElement("span", { class: "quiet" }, text);
const formatSpan = ({ start, end, side }) =>
  `${formatPreciseTime(start)} to ${formatPreciseTime(end)}${side ? `, ${side}` : ""}`;

function createVerdictLine(rater, { tone, text }, span, ...details) {
  return createElement(
    "p",
    {},
    createBadge(tone, `${rater}: ${text}`),
    " ",
    createMutedText([formatSpan(span), ...details].join(" · ")),
  );
}

/** `label` is the rater's own, or their draft, which has no `success` yet. */
export function renderOwnLabel(parts, label, saved, { component, rubricScores }) {
  const verdict = label?.success;
  if (!label) setChildren(parts.mine, []);
  else if (verdict === undefined) {
    const text = label.edited ? "Not saved until you give a verdict" : "You have not labelled it";
    setChildren(parts.mine, [
      createBadge(label.edited ? "warn" : "idle", text),
      createElement("br", {}),
      createMutedText(formatSpan(label)),
    ]);
  } else {
    const { tone, text } = getLabelStyle(label);
    setChildren(parts.mine, [
      createBadge(tone, `You: ${text}`),
      createElement("br", {}),
      createMutedText(`${formatSpan(label)} · ${saved ? "saved" : "saving…"}`),
    ]);
  }
  parts.tools.disabled = !label;
  for (const [action, value] of Object.entries({ good: true, poor: false, none: null })) {
    parts.tools.querySelector(`[data-act="${action}"]`).ariaPressed = verdict === value;
  }
  parts.tools.querySelectorAll("[data-component]").forEach((row, index) => {
    const name = row.dataset.component;
    row.ariaCurrent = index === component;
    setText(
      row.querySelector("[data-ruled]"),
      name in rubricScores ? `rubric: ${rubricScores[name].toFixed(1)}` : "",
    );
    for (const button of row.querySelectorAll("button")) {
      button.ariaPressed = label?.scores[name] === Number(button.dataset.points);
    }
  });
}

/** `event` is the repetition's full stimulation event, or null until it has been fetched. */
export function renderOtherLabels(target, item, rater, event) {
  if (!item) return setChildren(target, []);
  const otherLines = [...item.labelsByRater]
    .filter(([key]) => key !== rater)
    .map(([, label]) => {
      const scores = Object.entries(label.scores).map(
        ([name, points]) => `${formatName(name)} ${points}`,
      );
      return createVerdictLine(label.rater, getLabelStyle(label), label, ...scores);
    });
  const pipelineLine = item.detection
    ? createVerdictLine("stimloop", getVerdictStyle(item.detection), item.detection)
    : createElement("p", {}, "stimloop found no repetition here.");
  const reasons = event?.verdict.reasons.join(" ") || event?.why;
  const details = event
    ? [
        createElement("p", {}, createPulseBadge(event), " ", reasons),
        createCriteriaTable(event.verdict),
      ]
    : [];
  setChildren(target, [...otherLines, pipelineLine, ...details].filter(Boolean));
}

export function renderAgreement(target, agreement, blind) {
  if (blind || !agreement.length) {
    const text = blind
      ? "Agreement is hidden, so that it cannot sway you."
      : "Agreement appears once a repetition is labelled.";
    return setChildren(target, [createElement("p", { class: "quiet" }, text)]);
  }
  const createCells = (tag, texts) =>
    texts.map((text) => createElement(tag, tag === "th" ? { scope: "col" } : {}, text));
  const rows = agreement.map(({ raters, on, repetitions, agreed, kappa }) => {
    const names = raters.join(" and ").replace(/[()]/g, "");
    const kappaText = kappa === null ? "undefined" : kappa.toFixed(2).replace("-", "−");
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, names),
      ...createCells("td", [formatName(on), `${agreed} of ${repetitions}`, kappaText]),
    );
  });
  const head = createElement(
    "thead",
    {},
    createElement("tr", {}, ...createCells("th", ["Raters", "On", "Agree", "Cohen’s kappa"])),
  );
  setChildren(target, [
    createElement("table", { class: "numbers" }, head, createElement("tbody", {}, ...rows)),
  ]);
}
