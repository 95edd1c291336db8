// Lays out a directed graph in rows, from the top down. It may have cycles. Nothing here touches the page.

/**
 * @typedef {object} Box
 * @property {number} width
 * @property {number} height
 * @property {number} x The centre, which the layout sets.
 * @property {number} y
 */
/** @typedef {{ from: Box, to: Box, label?: Box }} Edge */
/** @typedef {{ boxes: Box[], upward: boolean }} Route The boxes that an edge passes, top first. */

const [GAP_X, GAP_Y, SWEEPS] = [20, 18, 8];

/**
 * The first nodes go nearest the top, where a cycle leaves a choice.
 * @param {Box[]} nodes
 * @param {Edge[]} edges
 * @returns {{ width: number, height: number, routes: Route[] }} The routes are in the order of the edges.
 */
export function layOut(nodes, edges) {
  const { order, upward } = withoutCycles(nodes, edges);
  /** @param {Edge} edge */
  const ends = (edge) => (upward.has(edge) ? [edge.to, edge.from] : [edge.from, edge.to]);
  // Nodes take every second row, and labels lie in the rows between.
  const rowOf = new Map(nodes.map((node) => [node, 0]));
  /** @param {Box} node */
  const row = (node) => rowOf.get(node) ?? 0;
  for (const node of order) {
    for (const [upper, lower] of edges.map(ends)) {
      if (upper === node) rowOf.set(lower, Math.max(row(lower), row(upper) + 2));
    }
  }
  /** @type {Box[][]} */
  const rows = Array.from({ length: Math.max(0, ...rowOf.values()) + 1 }, () => []);
  for (const node of nodes) rows[row(node)].push(node);

  // An edge has a box in each row that it crosses, so that it keeps clear of nodes.
  const routes = edges.map((edge) => {
    const [upper, lower] = ends(edge);
    const boxes = [upper];
    for (let at = row(upper) + 1; at < row(lower); at++) {
      const isLabel = at === (upward.has(edge) ? row(lower) - 1 : row(upper) + 1);
      const box = (isLabel && edge.label) || { width: 0, height: 0, x: 0, y: 0 };
      rows[at].push(box);
      boxes.push(box);
    }
    return { boxes: [...boxes, lower], upward: upward.has(edge) };
  });
  const size = { width: spreadAcross(rows, routes), height: stackRows(rows) };
  // A row with no label in it has no height and nothing to keep clear of, so edges need not bend there.
  for (const route of routes) route.boxes = route.boxes.filter((box) => box.height > 0);
  return { ...size, routes };
}

/** A depth-first search. The edges that close a cycle are drawn upward. @param {Box[]} nodes @param {Edge[]} edges */
function withoutCycles(nodes, edges) {
  /** @type {Box[]} */
  const order = [];
  const [seen, upward] = [new Set(), new Set()];
  /** @param {Box} node */
  const visit = (node) => {
    if (seen.has(node)) return;
    seen.add(node);
    for (const edge of edges.filter(({ from }) => from === node)) {
      if (seen.has(edge.to) && !order.includes(edge.to)) upward.add(edge);
      visit(edge.to);
    }
    order.unshift(node);
  };
  nodes.forEach(visit);
  return { order, upward };
}

/** Moves each box towards its neighbours, going down and up by turns. @param {Box[][]} rows @param {Route[]} routes */
function spreadAcross(rows, routes) {
  const steps = routes.flatMap(({ boxes }) => boxes.slice(1).map((lower, i) => [boxes[i], lower]));
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const [own, other] = sweep % 2 ? [0, 1] : [1, 0];
    for (const boxes of sweep % 2 ? [...rows].reverse() : rows) {
      for (const box of boxes) {
        const neighbours = steps.filter((step) => step[own] === box).map((step) => step[other].x);
        if (neighbours.length) box.x = mean(neighbours);
      }
      pushApart(boxes);
    }
  }
  const all = rows.flat();
  const left = Math.min(...all.map((box) => box.x - box.width / 2)) - GAP_X / 2;
  for (const box of all) box.x -= left;
  return Math.max(...all.map((box) => box.x + box.width / 2)) + GAP_X / 2;
}

/** Keeps the row's boxes in order and apart, about the same middle. @param {Box[]} boxes */
function pushApart(boxes) {
  const middle = mean(boxes.map((box) => box.x));
  boxes.sort((a, b) => a.x - b.x);
  boxes.slice(1).forEach((box, i) => {
    box.x = Math.max(box.x, boxes[i].x + (boxes[i].width + box.width) / 2 + GAP_X);
  });
  const shift = middle - mean(boxes.map((box) => box.x));
  for (const box of boxes) box.x += shift;
}

/** @param {Box[][]} rows */
function stackRows(rows) {
  let top = 0;
  for (const boxes of rows) {
    const height = Math.max(0, ...boxes.map((box) => box.height));
    for (const box of boxes) {
      box.y = top + height / 2;
      // An edge that only crosses the row goes straight through all of its height.
      if (!box.width) box.height = height;
    }
    top += height + GAP_Y;
  }
  return top - GAP_Y;
}

/** @param {number[]} numbers */
function mean(numbers) {
  return numbers.reduce((sum, each) => sum + each, 0) / numbers.length;
}
