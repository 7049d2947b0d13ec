import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

interface ChartProps {
  label: string;
  points: (readonly [number, number])[];
  showX: (value: number) => string;
  showY: (value: number) => string;
}

/** A bar chart. The x values must be consecutive integers. */
export function Chart({ label, points, showX, showY }: ChartProps) {
  const frame = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = frame.current!;
    // Colours are read on each redraw, so that they follow the light or dark theme.
    const colour = (name: string) => () => getComputedStyle(element).getPropertyValue(name);
    const axis = (show: (value: number) => string): uPlot.Axis => ({
      stroke: colour("--muted"),
      ticks: { show: false },
      grid: { stroke: colour("--line"), width: 1 },
      values: (_, ticks) => ticks.map(show),
    });
    const value = (show: (value: number) => string) => (_: uPlot, at: number | null) =>
      at === null ? "–" : show(at);
    const options: uPlot.Options = {
      width: element.clientWidth,
      height: 200,
      legend: { markers: { show: false } },
      cursor: { drag: { x: false }, y: false },
      scales: {
        x: { time: false, range: (_, low, high) => [low - 0.6, high + 0.6] },
        y: { range: (_, __, high) => [0, high * 1.1 || 1] },
      },
      axes: [
        { ...axis(showX), grid: { show: false }, incrs: [1, 2, 5, 7, 14, 30, 60], space: 70 },
        { ...axis(showY), size: 72 },
      ],
      series: [
        { label: "At", value: value(showX) },
        {
          label,
          value: value(showY),
          fill: colour("--accent"),
          points: { show: false },
          paths: uPlot.paths.bars!({ size: [0.7, 40] }),
        },
      ],
    };
    const plot = new uPlot(options, [points.map(([x]) => x), points.map(([, y]) => y)], element);
    const observer = new ResizeObserver(() =>
      plot.setSize({ width: element.clientWidth, height: 200 }),
    );
    const theme = matchMedia("(prefers-color-scheme: dark)");
    const redraw = () => plot.redraw();
    observer.observe(element);
    theme.addEventListener("change", redraw);
    return () => {
      theme.removeEventListener("change", redraw);
      observer.disconnect();
      plot.destroy();
    };
  }, [JSON.stringify(points)]);
  return (
    <div
      class="chart"
      ref={frame}
      role="img"
      aria-label={`${label}: at most ${showY(Math.max(...points.map(([, y]) => y)))}`}
    />
  );
}
