// Colours and shapes. Every state has a shape of its own, so none depends on colour.

/** @typedef {CanvasRenderingContext2D} Pen */

const NAMES = /** @type {const} */ ([
  ...["page", "panel", "ink", "muted", "line", "grid", "accent", "fault", "odd", "warn"],
  ...["alive", "queued", "running", "handling", "link", "stretch"],
]);
const TYPE_COLOURS = 8;
export const FONT = "system-ui, 'Liberation Sans', sans-serif";

/** @type {{ theme?: string, colours: Record<(typeof NAMES)[number], string>, types: string[] } | null} */
let known = null;

/** The style sheet's colours, for the canvas. */
export function palette() {
  const { theme } = document.documentElement.dataset;
  if (!known || known.theme !== theme) {
    const style = getComputedStyle(document.documentElement);
    /** @param {string} name */
    const read = (name) => style.getPropertyValue(`--${name}`);
    const colours = /** @type {any} */ (Object.fromEntries(NAMES.map((name) => [name, read(name)])));
    known = { theme, colours, types: Array.from({ length: TYPE_COLOURS }, (_, i) => read(`type-${i}`)) };
  }
  return known;
}

/** @param {{ index: number } | undefined} type */
export function typeColour(type) {
  return palette().types[(type?.index ?? 0) % TYPE_COLOURS];
}

/** Sizes a canvas for the screen's density, and clears it. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function freshPen(canvas, width, height) {
  const [wide, high] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== wide || canvas.height !== high) {
    Object.assign(canvas, { width: wide, height: high });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = /** @type {Pen} */ (canvas.getContext("2d"));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.font = `11px ${FONT}`;
  pen.textBaseline = "middle";
  return pen;
}

/** @param {Pen} pen @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
export function box(pen, colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

/** @param {Pen} pen @param {string} colour @param {number} x @param {number} y @param {number} radius */
export function dot(pen, colour, x, y, radius) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

/** @param {Pen} pen @param {string} colour @param {number[][]} segments Each x, y, x, y. @param {number} [width] @param {number[]} [dash] */
export function lines(pen, colour, segments, width = 1, dash = []) {
  pen.strokeStyle = colour;
  pen.lineWidth = width;
  pen.setLineDash(dash);
  // One path of many long lines is far slower to draw than the lines one by one.
  for (const [x0, y0, x1, y1] of segments) {
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
  }
  pen.setLineDash([]);
}

/** @param {Pen} pen @param {string} colour @param {number} x @param {number} y @param {number} size */
export function cross(pen, colour, x, y, size) {
  const arms = [size, -size].map((rise) => [x - size, y - rise, x + size, y + rise]);
  lines(pen, colour, arms, 1.8);
}

/** @param {Pen} pen @param {number} left @param {number} right @param {number} height */
export function gapShade(pen, left, right, height) {
  const { muted } = palette().colours;
  pen.save();
  pen.beginPath();
  pen.rect(left, 0, right - left, height);
  pen.clip();
  pen.globalAlpha = 0.14;
  box(pen, muted, left, 0, right - left, height);
  pen.globalAlpha = 0.3;
  const hatching = [];
  for (let x = left - height; x < right; x += 9) hatching.push([x, height, x + height, 0]);
  lines(pen, muted, hatching);
  pen.restore();
}

/** Each flag is drawn once, and copied from then on. @type {Map<string, HTMLCanvasElement>} */
const sprites = new Map();

/** Corners, as x and y by turns, and the sign inside. @type {Record<string, [number[], string]>} */
const SHAPES = {
  unconsumed: [[0, -1.25, 1.15, 0.85, -1.15, 0.85], "!"],
  unexpected: [[0, -1.2, 1.2, 0, 0, 1.2, -1.2, 0], "?"],
  failed: [[-0.85, -0.85, 0.85, -0.85, 0.85, 0.85, -0.85, 0.85], "×"],
  lost: [
    [-0.45, -1.1, 0.45, -1.1, 1.1, -0.45, 1.1, 0.45, 0.45, 1.1, -0.45, 1.1, -1.1, 0.45, -1.1, -0.45],
    "–",
  ],
};

/** @param {Pen} pen @param {string} kind @param {number} x @param {number} y @param {number} [size] */
export function flagGlyph(pen, kind, x, y, size = 8) {
  const [key, half] = [`${kind} ${size} ${palette().theme} ${devicePixelRatio}`, size + 4];
  let sprite = sprites.get(key);
  if (!sprite) {
    sprite = document.createElement("canvas");
    drawFlag(freshPen(sprite, 2 * half, 2 * half), kind, half, half, size);
    sprites.set(key, sprite);
  }
  pen.drawImage(sprite, Math.round(x - half), Math.round(y - half), 2 * half, 2 * half);
}

/** @param {Pen} pen @param {string} kind @param {number} x @param {number} y @param {number} size */
function drawFlag(pen, kind, x, y, size) {
  const { colours } = palette();
  const [corners, sign] = SHAPES[kind] ?? [null, kind === "late" ? "L" : "?"];
  const colour =
    { unexpected: colours.odd, late: colours.warn, unknown: colours.muted }[kind] ?? colours.fault;
  pen.beginPath();
  if (corners)
    for (let i = 0; i < corners.length; i += 2) pen.lineTo(x + corners[i] * size, y + corners[i + 1] * size);
  else pen.arc(x, y, size * 0.75, 0, 2 * Math.PI);
  pen.closePath();
  pen.lineWidth = corners ? 2 : 3;
  pen.strokeStyle = corners ? colours.panel : colour;
  pen.stroke();
  pen.fillStyle = corners ? colour : colours.panel;
  pen.fill();
  pen.fillStyle = corners ? colours.panel : colour;
  pen.font = `bold ${size + (corners ? 4 : 1)}px ${FONT}`;
  pen.textAlign = "center";
  pen.fillText(sign, x, y + (kind === "unconsumed" ? 1.5 : 0.5));
}

/** @param {Pen} pen @param {{ phase: string, outcome: string | null }} tile @param {number} x @param {number} y The middle. @param {number} width @param {number} height */
export function tileGlyph(pen, { phase, outcome }, x, y, width, height) {
  const { colours } = palette();
  if (phase === "queued") return box(pen, colours.queued, x, y - height / 4, width, height / 2);
  const stopped = outcome === "cancelled" || outcome === "closed";
  const colour = phase === "handling" ? colours.handling : stopped ? colours.muted : colours.running;
  box(pen, outcome === "failed" ? colours.fault : colour, x, y - height / 2, width, height);
}
