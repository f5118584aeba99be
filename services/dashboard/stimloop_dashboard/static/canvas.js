// Canvas helpers: scaling to the device pixel ratio, and at most one redraw per animation frame.

const rootStyle = getComputedStyle(document.documentElement);
const cssVariableCache = {}; // Each uncached read may force a style recalculation.
export const getCssVariable = (name) =>
  (cssVariableCache[name] ||= rootStyle.getPropertyValue(`--${name}`));

/** Returns a function that schedules `draw(context, width, height)`. Sizes are in CSS pixels. */
export function createRedrawScheduler(canvas, draw) {
  let isScheduled = false;
  function paintFrame() {
    isScheduled = false;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return; // It is not displayed.
    const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    const context = canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    context.lineCap = context.lineJoin = "round";
    context.textAlign = "center";
    context.textBaseline = "middle";
    draw(context, width, height);
  }
  function scheduleRedraw() {
    if (!isScheduled) requestAnimationFrame(paintFrame);
    isScheduled = true;
  }
  new ResizeObserver(scheduleRedraw).observe(canvas);
  return scheduleRedraw;
}

export function drawLine(context, from, to) {
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(...to);
  context.stroke();
}
