// Draws the signal around the playhead with a lane per rater, and an overview of the whole session.

import { createRedrawScheduler, drawLine, getCssVariable } from "../canvas.js";
import { formatDuration } from "../dom.js";
import { getVerdictStyle } from "../repetitions.js";
import { computeTicks } from "../signal_plot.js";

const MAX_WINDOW_S = 16;
const PIXELS_PER_S = 44;
const MAX_GAP_S = 0.5;
const LANE_HEIGHT_PX = 20;
const MAX_LANES = 4;
const MARGIN = { left: 72, top: 6, bottom: 18 };
const BLINDED_STYLE = { tone: "unsure", symbol: "", text: "Hidden" };

export function getLabelStyle({ success }) {
  if (success === null) return { tone: "unsure", symbol: "–", text: "No repetition" };
  return getVerdictStyle({ judged: true, success });
}

/** `getView` returns {t, extent, signal, items, selected, rater, blind}. Returns `redraw`. */
export function createTimeline(
  { timeline: detailCanvas, overview: overviewCanvas },
  getView,
  onSeek,
) {
  const getScale = (width) => Math.max(PIXELS_PER_S, (width - MARGIN.left) / MAX_WINDOW_S);
  const getCenterX = (width) => (MARGIN.left + width) / 2;
  detailCanvas.onclick = ({ offsetX }) =>
    onSeek(
      getView().t +
        (offsetX - getCenterX(detailCanvas.clientWidth)) / getScale(detailCanvas.clientWidth),
    );

  const redrawDetail = createRedrawScheduler(detailCanvas, (context, width, height) => {
    const view = getView();
    const toX = (t) => getCenterX(width) + (t - view.t) * getScale(width);
    const isInView = ({ start, end }) => toX(end) > MARGIN.left && toX(start) < width;
    const lanes = buildLanes(view);
    const bottom = height - MARGIN.bottom - lanes.length * LANE_HEIGHT_PX - 6;
    const points = view.signal.filter(([t]) => toX(t) > MARGIN.left - 20 && toX(t) < width + 20);
    const ticks = computeTicks(
      view.signal.map(([, value]) => value).filter((value) => value !== null),
    );
    const toY = (v) =>
      bottom - ((v - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);
    const getLaneTop = (index) => bottom + 6 + index * LANE_HEIGHT_PX;

    context.font = `12px ${getCssVariable("font")}`;
    context.fillStyle = getCssVariable("quiet");
    context.textAlign = "right";
    if (points.length)
      for (const tick of [ticks[0], ticks.at(-1)])
        context.fillText(Number(tick.toPrecision(6)), MARGIN.left - 8, toY(tick));
    lanes.forEach(({ name }, index) =>
      context.fillText(
        name.slice(0, 10),
        MARGIN.left - 8,
        getLaneTop(index) + LANE_HEIGHT_PX / 2,
        MARGIN.left - 10,
      ),
    );
    context.textAlign = "center";
    context.save();
    context.beginPath();
    context.rect(MARGIN.left, 0, width, height);
    context.clip();

    if (view.selected) {
      context.fillStyle = getCssVariable("accent-wash");
      context.fillRect(
        toX(view.selected.start),
        0,
        toX(view.selected.end) - toX(view.selected.start),
        height - MARGIN.bottom,
      );
    }
    context.lineWidth = 1;
    context.strokeStyle = getCssVariable("rule");
    context.fillStyle = getCssVariable("quiet");
    for (const tick of ticks) drawLine(context, [MARGIN.left, toY(tick)], [width, toY(tick)]);
    for (let t = Math.max(0, 2 * Math.floor((view.t - MAX_WINDOW_S) / 2)); toX(t) < width; t += 2) {
      context.fillText(formatDuration(t), toX(t), height - MARGIN.bottom / 2 + 2);
    }

    context.font = `700 12px ${getCssVariable("font")}`;
    lanes.forEach(({ getSpan, getStyle }, index) => {
      for (const span of view.items.map(getSpan).filter((span) => span && isInView(span))) {
        const { tone, symbol } = getStyle(span);
        context.fillStyle = getCssVariable(tone);
        context.fillRect(
          toX(span.start),
          getLaneTop(index) + 1,
          Math.max(2, toX(span.end) - toX(span.start) - 1),
          LANE_HEIGHT_PX - 3,
        );
        context.fillStyle = getCssVariable("surface");
        context.fillText(
          symbol,
          toX((span.start + span.end) / 2),
          getLaneTop(index) + LANE_HEIGHT_PX / 2,
        );
      }
    });

    context.strokeStyle = getCssVariable("accent");
    context.lineWidth = 2;
    context.beginPath();
    points.forEach(([t, value], index) => {
      const [previousTime, previousValue] = points[index - 1] ?? [t, null];
      if (value !== null)
        context[previousValue === null || t - previousTime > MAX_GAP_S ? "moveTo" : "lineTo"](
          toX(t),
          toY(value),
        );
    });
    context.stroke();
    context.strokeStyle = getCssVariable("ink");
    drawLine(context, [toX(view.t), 0], [toX(view.t), height - MARGIN.bottom]);
    context.restore();
  });

  const redrawOverview = createRedrawScheduler(overviewCanvas, (context, width, height) => {
    const {
      extent: [first, last],
      items,
      rater,
    } = getView();
    const toX = (t) => ((t - first) / (last - first)) * width;
    for (const { span, labelsByRater } of items) {
      const ownLabel = labelsByRater.get(rater);
      context.fillStyle = getCssVariable(ownLabel ? getLabelStyle(ownLabel).tone : "edge");
      context.fillRect(
        toX(span.start),
        ownLabel ? 0 : height / 2,
        Math.max(1, toX(span.end) - toX(span.start) - 1),
        height,
      );
    }
  });

  return () => {
    redrawDetail();
    redrawOverview();
  };
}

function buildLanes({ items, rater, blind }) {
  const names = new Map(
    items.flatMap(({ labelsByRater }) =>
      Array.from(labelsByRater, ([key, label]) => [key, label.rater]),
    ),
  );
  const others = blind ? [] : [...names].filter(([key]) => key !== rater).sort();
  const createRaterLane = ([key, name]) => ({
    name,
    getSpan: ({ labelsByRater }) => labelsByRater.get(key),
    getStyle: getLabelStyle,
  });
  const pipelineLane = {
    name: "stimloop",
    getSpan: ({ detection }) => detection,
    getStyle: blind ? () => BLINDED_STYLE : getVerdictStyle,
  };
  return [pipelineLane, ...[[rater, "You"], ...others].map(createRaterLane)].slice(0, MAX_LANES);
}
