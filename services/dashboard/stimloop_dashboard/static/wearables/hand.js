// Draws a hand whose shape is selected by the gesture's name.

import { drawLine, getCssVariable } from "../canvas.js";

/** Curls run from 0 (straight) to 1 (closed); the wrist's angles are in radians. */
const RELAXED = {
  index: 0.3,
  fingers: 0.36,
  thumb: 0.25,
  spread: 0.05,
  flex: 0.05,
  deviate: 0,
  roll: 0,
};
const FLAT = { index: 0.08, fingers: 0.08 };
const SHAPES = [
  [/fist|clos|grip|grasp|power/i, { index: 1, fingers: 1, thumb: 1, spread: 0 }],
  [/open|spread|palm/i, { index: 0, fingers: 0, thumb: -0.25, spread: 0.22, flex: -0.1 }],
  [/flex|wave.?in/i, { ...FLAT, flex: 1.15 }],
  [/exten|wave.?out/i, { ...FLAT, flex: -1.05 }],
  [/radial/i, { ...FLAT, deviate: 0.45 }],
  [/ulnar/i, { ...FLAT, deviate: -0.6 }],
  [/pinch/i, { index: 0.62, fingers: 0.1, thumb: 0.7 }],
  [/point/i, { index: 0, fingers: 1, thumb: 1 }],
  [/pronat/i, { roll: 0.8 }],
  [/supin/i, { roll: -0.9 }],
];
/** Each finger's knuckle, across and along the palm, and its length. The first is the index. */
const FINGERS = [
  [0.3, 0.95, 0.86],
  [0.1, 1, 0.95],
  [-0.1, 0.96, 0.88],
  [-0.29, 0.88, 0.7],
];
const BONES = [
  [0.45, 1.45],
  [0.31, 1.7],
  [0.24, 1.1],
];
const VIEW_ANGLE_RAD = 0.75;
const SMOOTHING_TIME_MS = 70;

const getGestureShape = (gesture) => ({
  ...RELAXED,
  ...SHAPES.find(([pattern]) => pattern.test(gesture))?.[1],
});
const rotatePoint = (a, b, angle) => [
  a * Math.cos(angle) - b * Math.sin(angle),
  a * Math.sin(angle) + b * Math.cos(angle),
];

/** Points are [towards the thumb, towards the fingers, out of the palm]. */
function computeFingerChains({ index, fingers, thumb, spread }) {
  const chains = FINGERS.map(([across, along, length], fingerIndex) => {
    const points = [[across, along, 0]];
    let bend = 0;
    for (const [fraction, maxBend] of BONES) {
      bend += maxBend * (fingerIndex ? fingers : index);
      const [x, y, z] = points.at(-1);
      const reach = length * fraction * Math.cos(bend);
      points.push([
        x + reach * spread * (1.5 - fingerIndex),
        y + reach,
        z + length * fraction * Math.sin(bend),
      ]);
    }
    return points;
  });
  const interpolateJoint = (open, closed) =>
    open.map((value, axis) => value + thumb * (closed[axis] - value));
  return [
    ...chains,
    [
      [0.2, 0.2, 0.05],
      interpolateJoint([0.52, 0.42, 0.1], [0.42, 0.45, 0.3]),
      interpolateJoint([0.68, 0.66, 0.14], [0.32, 0.7, 0.5]),
      interpolateJoint([0.78, 0.88, 0.14], [0.06, 0.8, 0.56]),
    ],
  ];
}

export class HandRenderer {
  #shape = { ...RELAXED };
  #updatedAt = 0;

  /** With no `gesture`, draws the last shape in a muted colour. Returns true if animating. */
  draw(context, [x0, y0], size, gesture) {
    const now = performance.now();
    const targetShape = gesture ? getGestureShape(gesture) : this.#shape;
    const fraction = 1 - Math.exp((this.#updatedAt - now) / SMOOTHING_TIME_MS);
    this.#updatedAt = now;
    for (const key in targetShape)
      this.#shape[key] += fraction * (targetShape[key] - this.#shape[key]);
    const { flex, deviate, roll } = this.#shape;

    function projectPoint([x, y, z]) {
      if (y >= 0) {
        [y, x] = rotatePoint(y, x, deviate);
        [y, z] = rotatePoint(y, z, flex);
      }
      [x, z] = rotatePoint(x, z, VIEW_ANGLE_RAD + roll);
      return { position: [x0 + size * x, y0 - size * (y - 0.62)], depth: z };
    }
    const strokes = [
      {
        points: [
          [0, -0.55, 0],
          [0, -0.02, 0],
        ].map(projectPoint),
        width: 0.42,
        depth: -9,
      },
    ];
    const knuckles = FINGERS.map(([across, along]) => [across, along, 0]);
    strokes.push({
      points: [[0.1, 0, 0], [0.27, 0.3, 0], ...knuckles, [-0.27, 0.3, 0], [-0.1, 0, 0]].map(
        projectPoint,
      ),
      width: 0.27,
      depth: -8,
      solid: true,
    });
    for (const chain of computeFingerChains(this.#shape)) {
      const points = chain.map(projectPoint);
      strokes.push({ points, width: 0.19, depth: points[2].depth });
    }
    const skinColor = getCssVariable(gesture ? "stage-right" : "edge");
    for (const { points, width, solid } of strokes.sort((a, b) => a.depth - b.depth)) {
      const path = new Path2D();
      for (const { position } of points) path.lineTo(...position);
      if (solid) path.closePath();
      // The outline starts after the first joint, so that no line separates finger and palm.
      [context.strokeStyle, context.lineWidth] = [getCssVariable("stage"), size * (width + 0.04)];
      if (!solid && points.length > 2)
        points
          .slice(2)
          .forEach(({ position }, segmentIndex) =>
            drawLine(context, points[segmentIndex + 1].position, position),
          );
      [context.strokeStyle, context.fillStyle, context.lineWidth] = [
        skinColor,
        skinColor,
        size * width,
      ];
      context.stroke(path);
      if (solid) context.fill(path);
    }
    return Object.keys(targetShape).some(
      (key) => Math.abs(targetShape[key] - this.#shape[key]) > 0.01,
    );
  }
}
