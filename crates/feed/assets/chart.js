// Lines over time.

import { brief, el, svg } from "./elements.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [580, 170, 46, 10, 8, 22];

export const legend = (series) => series.map(({ name, tone }) => el("span", { class: `key ${tone}` }, name));

// Each series is { name, tone, points, area }, and each point { time, value, low, high }. A null value is a gap.
export function chart(title, series, showTime) {
  const all = series.flatMap(({ points }) => points);
  const [first, last] = [Math.min, Math.max].map((pick) => pick(...all.map((point) => point.time)));
  const most = Math.max(...all.map((point) => point.high ?? point.value ?? 0)) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(most / 4));
  const step = magnitude * [1, 2, 5, 10].find((factor) => 4 * magnitude * factor >= most);
  const steps = Math.ceil(most / step);
  const x = (time) => LEFT + (WIDTH - LEFT - RIGHT) * (last > first ? (time - first) / (last - first) : 0.5);
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * value) / (steps * step);

  const grid = Array.from({ length: steps + 1 }, (_, i) => [
    svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(i * step), y2: y(i * step) }),
    svg("text", { x: LEFT - 8, y: y(i * step) + 4, "text-anchor": "end" }, brief(i * step)),
  ]);
  const marks = last > first ? [[first, "start"], [(first + last) / 2, "middle"], [last, "end"]] : [[first, "middle"]];
  const times = marks.map(([time, anchor]) => svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, showTime(time)));

  const draw = ({ name, tone, points, area }) => {
    const trace = (height) => points.map((point) => `${x(point.time)},${y(height(point))}`);
    const band = [...trace((point) => point.high ?? point.value), ...trace((point) => point.low ?? 0).reverse()];
    const stroke = (point, i) => `${points[i - 1]?.value == null ? "M" : "L"}${x(point.time)},${y(point.value)}h0`;
    const dot = ({ time, value }) =>
      svg("circle", { cx: x(time), cy: y(value), r: 3 }, svg("title", {}, `${name}, ${showTime(time)}: ${brief(value)}`));
    return svg("g", { class: tone },
      area && svg("polygon", { class: "area", points: band.join(" ") }),
      svg("path", { class: "stroke", d: points.map((point, i) => (point.value == null ? "" : stroke(point, i))).join("") }),
      points[0]?.low != null && points.map(dot));
  };
  const attributes = { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return svg("svg", attributes, grid, times, series.toReversed().map(draw));
}
