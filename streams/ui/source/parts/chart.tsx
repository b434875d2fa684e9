// Executions over time, as bars that are stacked by state.

import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import type { Period } from "../api/types";
import { numberText } from "../format";
import { STATES, TONES } from "../states";
import { theme } from "../theme";

const HEIGHT = 120;

interface Props {
  periods: Period[];
  onSelect: (from: Date, to: Date) => void;
}

export function Chart({ periods, onSelect }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const legend = useRef<HTMLElement>(null);
  const totals = STATES.map((state) => ({
    state,
    total: periods.reduce((sum, { counts }) => sum + (counts[state] ?? 0), 0),
  })).filter(({ total }) => total);

  // biome-ignore lint/correctness/useExhaustiveDependencies: a canvas has to be painted again in a new theme
  useLayoutEffect(() => {
    const [element, keys] = [box.current, legend.current];
    if (!element || !keys) return;
    const starts = periods.map(({ start }) => Date.parse(start) / 1000);
    const [first = 0, second = 0] = starts;
    const length = second - first;
    // Each series is the sum of those up to it, and the highest is painted first.
    const layers = totals
      .map((_, place) => ({
        fill: getComputedStyle(keys.children[place] ?? keys, "::before").backgroundColor,
        heights: periods.map(({ counts }) =>
          totals.slice(0, place + 1).reduce((sum, { state }) => sum + (counts[state] ?? 0), 0),
        ),
      }))
      .reverse();
    const { color, borderColor, fontFamily } = getComputedStyle(element);
    const axis = { stroke: color, font: `11px ${fontFamily}`, ticks: { show: false } };
    const bars = uPlot.paths.bars?.({ size: [0.8], align: 1 });
    const options: uPlot.Options = {
      width: element.clientWidth,
      height: HEIGHT,
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false } },
      scales: {
        x: { range: [first, first + length * starts.length] },
        y: { range: (_plot, _least, most) => [0, most] },
      },
      axes: [
        { ...axis, size: 24, space: 110, grid: { show: false }, values: (_, at) => at.map(tickText) },
        { ...axis, space: 24, incrs: WHOLE_STEPS, grid: { stroke: borderColor, width: 1 } },
      ],
      series: [{}, ...layers.map(({ fill }) => ({ fill, width: 0, paths: bars, points: { show: false } }))],
      hooks: {
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            const dateAt = (place: number) => new Date(plot.posToVal(place, "x") * 1000);
            if (width) onSelect(dateAt(left), dateAt(left + width));
          },
        ],
      },
    };
    const plot = new uPlot(options, [starts, ...layers.map(({ heights }) => heights)], element);
    const sizes = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: HEIGHT }));
    sizes.observe(element);
    return () => {
      sizes.disconnect();
      plot.destroy();
    };
  }, [periods, theme.value]);

  return (
    <figure class="chart" aria-label="Executions over time">
      <div ref={box} />
      <figcaption ref={legend} class="row">
        {totals.map(({ state, total }) => (
          <span key={state} class={TONES[state]}>
            {numberText(total)} {state.toLowerCase()}
          </span>
        ))}
      </figcaption>
    </figure>
  );
}

const WHOLE_STEPS = Array.from({ length: 9 }, (_, power) =>
  [1, 2, 5].map((each) => each * 10 ** power),
).flat();

function tickText(seconds: number) {
  const date = new Date(seconds * 1000);
  return date.getHours() || date.getMinutes()
    ? date.toTimeString().slice(0, 5)
    : date.toLocaleDateString("en", { month: "short", day: "numeric" });
}
