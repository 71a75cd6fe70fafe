// Agents in a column, in the order they were reached. Arcs that lead down are on the right, and back up on the left.

import { h, svg } from "./dom.js";

const [WIDTH, BOX, HEIGHT, STEP] = [320, 150, 28, 54];
const [LEFT, RIGHT, MIDDLE] = [(WIDTH - BOX) / 2, (WIDTH + BOX) / 2, WIDTH / 2];

export function drawGraph(edges, last) {
  const names = [...new Set(edges.flatMap((edge) => [edge.from, edge.to]))];
  const tip = { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const told = edges.map(
    ({ from, to, kind }) => `${from} ${kind === "handoff" ? "hands off" : "gives a turn"} to ${to}`,
  );
  const picture = svg(
    "svg.graph",
    { viewBox: `0 0 ${WIDTH} ${(names.length - 1) * STEP + HEIGHT + 2}`, role: "img", "aria-label": told.join(". ") },
    svg("marker", tip, svg("path", { d: "M0 0L8 4L0 8z" })),
    edges.map((edge) => arrow(edge, names.indexOf(edge.from), names.indexOf(edge.to))),
    names.map((name, index) => node(name, index, name === last)),
  );
  return [
    picture,
    edges.some((edge) => edge.kind === "turn") && h("p.muted.small", "Solid: a handoff. Dashed: a turn or a task."),
  ];
}

function node(name, index, isLast) {
  const top = index * STEP + 1;
  return svg(
    isLast ? "g.node.last" : "g.node",
    svg("title", name),
    svg("rect", { x: LEFT, y: top, width: BOX, height: HEIGHT, rx: 6 }),
    svg("text", { x: MIDDLE, y: top + 18 }, name.length > 20 ? `${name.slice(0, 19)}…` : name),
  );
}

function arrow({ kind, count }, from, to) {
  const [start, end] = [from, to].map((index) => index * STEP + 1 + HEIGHT / 2);
  let path = `M${MIDDLE} ${start + HEIGHT / 2}V${end - HEIGHT / 2}`;
  let labelAt = MIDDLE + 16;
  if (to !== from + 1) {
    const [side, sign] = to >= from ? [RIGHT, 1] : [LEFT, -1];
    const reach = sign * Math.min(80, 26 + 12 * Math.abs(to - from));
    path = `M${side} ${start + 5 * sign}C${side + reach} ${start} ${side + reach} ${end} ${side} ${end - 5 * sign}`;
    labelAt = side + 0.75 * reach + 12 * sign;
  }
  const label = count > 1 && svg("text", { x: labelAt, y: (start + end) / 2 + 4 }, `×${count}`);
  return svg(`g.edge.${kind}`, svg("path", { d: path, "marker-end": "url(#tip)" }), label);
}
