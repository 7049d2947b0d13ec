// A bar chart.
import { useEffect, useRef, useState } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { labelledBars } from "./figures";

const HEIGHT = 200;
const LABEL_WIDTH = 72;

interface Props {
  label: string;
  values: number[];
  /** Names a bar, on the axis and while it is pointed at. */
  nameOf: (index: number) => string;
  showValue: (value: number) => string;
  showTick: (value: number) => string;
}

function options(element: HTMLElement, props: Props, onPoint: (index?: number) => void) {
  // A canvas cannot read a light-dark() pair, so the element resolves it on each redraw.
  const colour = (name: string) => () => {
    element.style.color = `var(${name})`;
    return getComputedStyle(element).color;
  };
  const axis = {
    stroke: colour("--muted"),
    font: `12px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
  };
  const { length } = props.values;
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 20, 0, 0],
    legend: { show: false },
    cursor: { drag: { x: false }, y: false, points: { show: false } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
    scales: {
      x: { time: false, range: [-0.6, Math.max(length, 7) - 0.4] },
      y: { range: (_, __, high) => [0, high * 1.1 || 1] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        grid: { show: false },
        splits: ({ width }) => labelledBars(length, width / LABEL_WIDTH - 1),
        values: (_, ticks) => ticks.map(props.nameOf),
      },
      {
        ...axis,
        size: 60,
        space: 40,
        grid: { stroke: colour("--line"), width: 1 },
        values: (_, ticks) => ticks.map(props.showTick),
      },
    ],
    series: [
      {},
      {
        fill: colour("--accent"),
        width: 0,
        points: { show: false },
        paths: uPlot.paths.bars!({ size: [0.7, 40] }),
      },
    ],
  } satisfies uPlot.Options;
}

export function Chart(props: Props) {
  const { label, values, nameOf, showValue } = props;
  const frame = useRef<HTMLDivElement>(null);
  const [pointed, setPointed] = useState<number>();
  const latest = useRef(props);
  latest.current = props;
  const identity = JSON.stringify([label, values, nameOf(0), props.showTick(1)]);
  useEffect(() => {
    const element = frame.current!;
    const { values } = latest.current;
    const data: uPlot.AlignedData = [values.map((_, index) => index), values];
    const plot = new uPlot(options(element, latest.current, setPointed), data, element);
    const redraw = () => plot.redraw();
    const size = new ResizeObserver(() =>
      plot.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    const chosenTheme = new MutationObserver(redraw);
    const systemTheme = matchMedia("(prefers-color-scheme: dark)");
    size.observe(element);
    chosenTheme.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    systemTheme.addEventListener("change", redraw);
    return () => {
      systemTheme.removeEventListener("change", redraw);
      [size, chosenTheme].forEach((observer) => observer.disconnect());
      plot.destroy();
    };
  }, [identity]);
  const peak = values.indexOf(Math.max(...values));
  const describe = (index: number) => `${nameOf(index)}: ${showValue(values[index]!)}`;
  const highest = `Highest: ${showValue(values[peak]!)} (${nameOf(peak)})`;
  return (
    <figure className="usage-chart">
      <div ref={frame} role="img" aria-label={label} />
      <figcaption>
        {pointed !== undefined && pointed in values ? describe(pointed) : highest}
      </figcaption>
    </figure>
  );
}
