// The panel that replaces the skeleton for a wearable. It only displays the services' results.

import { createRedrawScheduler, drawLine, getCssVariable } from "../canvas.js";
import { capitalize, createElement, setText } from "../dom.js";
import { getPromptedGesture } from "./calibration.js";
import { HandRenderer } from "./hand.js";

const MAX_VISIBLE_STRIDES = 10;
/** Windows during a change of gesture are rejected, which would make the drawn hand flicker. */
const GESTURE_DEBOUNCE_S = 0.4;
const PHASE_CAPTIONS = {
  "not calibrated": "Not calibrated yet",
  unsure: "Not sure",
  unfamiliar: "Not a known gesture",
  freezing: "Freezing is suspected",
};
const FAULT_FORMATTERS = {
  gap: () => "Samples are missing. Check the connection.",
  flat: (channel) => `${channel || "A channel"} is flat. Check the sensor’s contact.`,
  saturated: (channel) =>
    `${channel || "A channel"} is saturated. Check the sensor’s contact and range.`,
  interference: () => "Electrical interference. Check the electrodes and their leads.",
  no: () => "Gravity is missing. Check the unit of acceleration.",
};

export function createWearablePanel(slot, { audience }) {
  let view;
  return (update, status) => {
    slot.hidden = !(status?.setup?.sensor && status.setup.source);
    if (slot.hidden) return;
    view ??= new WearableView(slot, audience);
    view.render(update, status);
  };
}

function computeStandardDeviation(values) {
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  return Math.sqrt(values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / values.length);
}

class WearableView {
  #canvas = createElement("canvas", { role: "img" });
  #caption = createElement("p", { "data-part": "wearable-caption" });
  #redraw = createRedrawScheduler(this.#canvas, (...args) => this.#draw(...args));
  #hand = new HandRenderer();
  #showsChannels;
  #rule;
  #progress = null;
  #decoded = null;
  #strides = new Map();
  #levels = [];
  #axisMax = 0;
  /** Keyed by `repetition.kind`, with an entry for each kind that reads a wearable. */
  #views = {
    stride: {
      label: "A bar for each of the latest strides, and a line at their goal",
      draw: this.#drawStrides,
      formatCaption: ({ phase }) =>
        PHASE_CAPTIONS[phase] ?? (phase === "walking" ? "Walking" : "Ready to walk"),
    },
    gesture: {
      label: "A hand in the decoded gesture, in a ring that fills while the target is held",
      draw: this.#drawHand,
      formatCaption: ({ phase }) =>
        `${this.#gesture ? capitalize(this.#gesture) : (PHASE_CAPTIONS[phase] ?? "")} · Target: ${this.#rule.gesture}`,
      hasChannelLevels: true,
    },
    effort: {
      label: "A bar of the effort, and a line at its goal",
      draw: this.#drawEffort,
      formatCaption: ({ goal }) => (goal ? "Pass the line" : "The first five efforts set the goal"),
      hasChannelLevels: true,
    },
  };

  constructor(slot, audience) {
    this.#showsChannels = audience === "therapist";
    document.head.append(
      createElement("link", { rel: "stylesheet", href: new URL("wearables.css", import.meta.url) }),
    );
    slot.className = `wearable for-${audience}`;
    slot.append(this.#canvas, this.#caption);
    if (audience === "therapist") document.querySelector("[data-part=picture]").prepend(slot);
  }

  render({ isNewSession, latest, events }, { setup, tracking }) {
    if (isNewSession)
      [this.#strides, this.#levels, this.#axisMax, this.#progress] = [new Map(), [], 0, null];
    this.#rule = setup.repetition;
    this.#progress =
      tracking === "ok" ? (latest?.EmgProgress ?? latest?.Progress ?? this.#progress) : null;
    if (isNewSession || this.#progress?.gesture) this.#decoded = this.#progress;
    if (tracking !== "ok") this.#levels = [];
    else if (this.#showsChannels && this.#view.hasChannelLevels && latest?.SensorSample)
      this.#updateChannelLevels(latest.SensorSample);
    for (const { id, verdict } of events ?? []) if (verdict) this.#strides.set(id, verdict);
    for (const id of [...this.#strides.keys()].slice(0, -MAX_VISIBLE_STRIDES))
      this.#strides.delete(id);
    this.#canvas.ariaLabel = this.#view.label;
    setText(this.#caption, this.#getCaption());
    this.#redraw();
  }

  get #view() {
    return this.#views[this.#rule.kind];
  }

  get #gesture() {
    return this.#progress?.t - this.#decoded?.t < GESTURE_DEBOUNCE_S ? this.#decoded.gesture : null;
  }

  #updateChannelLevels({ channels, rows }) {
    this.#levels = channels.map((name, index) => {
      const level =
        computeStandardDeviation(rows.map((row) => row[index]).filter((value) => value !== null)) ||
        0;
      const previous = this.#levels[index];
      return {
        name,
        level: (level + (previous?.level ?? level)) / 2,
        peak: Math.max(level, 0.999 * (previous?.peak ?? 0)),
      };
    });
  }

  #getCaption() {
    if (!this.#progress) return "Waiting for the signal";
    const [fault, ...channel] = this.#progress.phase.split(" ");
    if (Object.hasOwn(FAULT_FORMATTERS, fault))
      return this.#showsChannels
        ? FAULT_FORMATTERS[fault](channel.join(" "))
        : "One moment, please";
    if (getPromptedGesture()) return "Copy this hand";
    return this.#view.formatCaption(this.#progress);
  }

  #draw(context, width, height) {
    if (!this.#rule || !width) return;
    const channelsWidth = this.#levels.length ? Math.min(0.36 * width, 170) : 0;
    if (channelsWidth) this.#drawChannels(context, width - channelsWidth, channelsWidth, height);
    this.#view.draw.call(this, context, width - channelsWidth, height);
  }

  #drawChannels(context, left, width, height) {
    const rowHeight = Math.min(26, (height - 16) / this.#levels.length);
    const peak = Math.max(...this.#levels.map((channel) => channel.peak)) || 1;
    const [from, length] = [left + 48, width - 64];
    Object.assign(context, {
      font: `12px ${getCssVariable("font")}`,
      textAlign: "right",
      fillStyle: getCssVariable("stage-ink"),
      lineWidth: 8,
    });
    this.#levels.forEach(({ name, level }, index) => {
      const y = height / 2 + rowHeight * (index - (this.#levels.length - 1) / 2);
      context.fillText(name, from - 10, y, 44);
      for (const [color, fraction] of [
        ["stage-trunk", 1],
        ["stage-left", level / peak],
      ]) {
        context.strokeStyle = getCssVariable(color);
        drawLine(context, [from, y], [from + fraction * length, y]);
      }
    });
    context.textAlign = "center";
  }

  #drawHand(context, width, height) {
    const [centre, radius] = [[width / 2, height / 2], 0.45 * Math.min(width, height)];
    const { signal, goal } = this.#progress ?? {};
    context.lineWidth = radius / 14;
    for (const [color, fraction] of [
      ["stage-trunk", 1],
      ["stage-left", getPromptedGesture() ? 0 : signal / goal],
    ]) {
      if (!(fraction > 0)) continue;
      context.strokeStyle = getCssVariable(color);
      context.beginPath();
      context.arc(...centre, radius, -Math.PI / 2, Math.PI * (2 * Math.min(fraction, 1) - 0.5));
      context.stroke();
    }
    if (this.#hand.draw(context, centre, 0.6 * radius, getPromptedGesture() ?? this.#gesture))
      this.#redraw();
  }

  #drawEffort(context, width, height) {
    const { signal, goal } = this.#progress ?? {};
    this.#axisMax = goal ? 1.4 * goal : Math.max(this.#axisMax, 1.2 * signal || 0, 10);
    const toY = (value) => height * (0.94 - 0.88 * Math.min(value / this.#axisMax, 1));
    const barWidth = Math.min(width / 3, height / 3);
    for (const [color, value] of [
      ["stage-trunk", this.#axisMax],
      [goal && signal > goal ? "stage-left" : "stage-right", signal ?? 0],
    ]) {
      context.fillStyle = getCssVariable(color);
      context.fillRect((width - barWidth) / 2, toY(value), barWidth, toY(0) - toY(value));
    }
    if (goal)
      drawGoalLine(
        context,
        width / 2 - 0.8 * barWidth,
        width / 2 + 0.8 * barWidth,
        toY(goal),
        height,
      );
  }

  /** Plots the first criterion that has a minimum: stride length, in the library. */
  #drawStrides(context, width, height) {
    const toY = (fraction) => height * (0.8 - 0.72 * Math.min(Math.max(fraction, 0) / 1.6, 1));
    const step = width / (MAX_VISIBLE_STRIDES + 1);
    context.font = `600 ${Math.min(0.5 * step, height / 13)}px ${getCssVariable("font")}`;
    [...this.#strides.values()].forEach(({ criteria, side, success, judged }, index) => {
      const goalCriterion = criteria.find(({ minimum }) => minimum > 0);
      const [x, top] = [
        step * (index + 1),
        toY(goalCriterion ? goalCriterion.value / goalCriterion.minimum : 1),
      ];
      context.fillStyle = getCssVariable(judged ? `stage-${side}` : "stage-trunk");
      context.fillRect(x - 0.35 * step, top, 0.7 * step, toY(0) - top);
      context.fillStyle = getCssVariable("stage-ink");
      context.fillText(side === "left" ? "L" : "R", x, 0.86 * height);
      context.fillText(success ? "✓" : judged ? "✕" : "?", x, 0.95 * height);
    });
    drawGoalLine(context, 0.4 * step, width - 0.4 * step, toY(1), height);
  }
}

function drawGoalLine(context, from, to, y, height) {
  [context.strokeStyle, context.lineWidth] = [
    getCssVariable("stage-ink"),
    Math.max(2, height / 120),
  ];
  drawLine(context, [from, y], [to, y]);
}
