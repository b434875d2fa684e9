// A flow's tasks from top to bottom, with a frame around each flowable. It also draws flows.

import { graphlib, layout } from "@dagrejs/dagre";
import { useMemo } from "preact/hooks";
import type { Outline } from "../api/types";
import { counted, shortType } from "../format";
import { type State, TONES } from "../states";
import { Empty } from "./basics";

const NODES_MAX = 300; // Laying out more would freeze the page for seconds.
const NODE = { width: 190, height: 48 };
const CHARACTERS_MAX = 22;

interface Point {
  x: number;
  y: number;
}

interface Box extends Point {
  width: number;
  height: number;
}

/** A node with a `name` shows that in place of its id, and its whole `type`. */
interface Drawing extends Pick<Outline, "edges"> {
  nodes: (Outline["nodes"][number] & { name?: string })[];
}

interface Props {
  outline: Drawing;
  noun?: string;
  /** A summary of each task's runs, by task id. */
  runs?: Map<string, { state: State; count: number }>;
  selected?: string;
  to?: (taskId: string) => string;
}

export function Graph({ outline, noun = "tasks", runs, selected, to }: Props) {
  const placed = useMemo(() => outline.nodes.length <= NODES_MAX && place(outline), [outline]);
  if (!outline.nodes.length) return <Empty>Every task is disabled.</Empty>;
  if (!placed)
    return (
      <Empty>
        A graph of more than {NODES_MAX} {noun} is not drawn.
      </Empty>
    );
  return (
    <div class="graph">
      <svg width={placed.width} height={placed.height} aria-label={`Graph of the ${noun}`}>
        <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
          <path d="M0 0 8 4 0 8z" />
        </marker>
        {placed.frames.map(({ id, x, y, width, height }) => (
          <rect key={id} class="frame" x={x - width / 2} y={y - height / 2} width={width} height={height} />
        ))}
        {placed.edges.map(({ source, target, label, points, x, y }) => (
          <g key={`${source} ${target} ${label}`} class="edge">
            <path d={curve(points)} marker-end="url(#arrow)" />
            {label && (
              <text x={x} y={y}>
                {clipped(label)}
              </text>
            )}
          </g>
        ))}
        {placed.nodes.map(({ id, name, type, x, y }) => {
          const run = runs?.get(id);
          const detail = run ? `${run.state}${run.count > 1 ? ` · ${counted(run.count, "run")}` : ""}` : "";
          return (
            <a key={id} href={to?.(id)} aria-current={id === selected}>
              <g
                class={`node ${run ? `ran ${TONES[run.state]}` : ""}`}
                transform={`translate(${x - NODE.width / 2} ${y - NODE.height / 2})`}
              >
                <title>{`${name ?? id}\n${type}`}</title>
                <rect {...NODE} />
                <text x="12" y="20">
                  {clipped(name ?? id)}
                </text>
                <text x="12" y="37" class="detail">
                  {detail || clipped(name ? type : shortType(type))}
                </text>
              </g>
            </a>
          );
        })}
      </svg>
    </div>
  );
}

function place({ nodes, edges }: Drawing) {
  // With prefixes, an id such as `constructor` means nothing to the library.
  const task = (id: string) => `task ${id}`;
  const frame = (id: string) => `frame ${id}`;
  const flowables = new Set(nodes.flatMap(({ parent }) => parent ?? []));
  const graph = new graphlib.Graph({ compound: true });
  graph.setGraph({ nodesep: 24, ranksep: flowables.size ? 24 : 36, marginx: 16, marginy: 16 });
  for (const { id, parent } of nodes) {
    graph.setNode(task(id), { ...NODE });
    if (flowables.has(id)) graph.setNode(frame(id), {}).setParent(task(id), frame(id));
    if (parent) graph.setParent(flowables.has(id) ? frame(id) : task(id), frame(parent));
  }
  for (const { source, target, label } of edges) {
    const size = label ? { width: clipped(label).length * 7, height: 14, labelpos: "c" } : {};
    graph.setEdge(task(source), task(target), size);
  }
  layout(graph);
  const boxOf = (name: string): Box => graph.node(name);
  const routeOf = (source: string, target: string): Point & { points: Point[] } =>
    graph.edge(task(source), task(target));
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    frames: [...flowables].map((id) => ({ ...boxOf(frame(id)), id })),
    nodes: nodes.map((node) => ({ ...boxOf(task(node.id)), ...node })),
    edges: edges.map((edge) => ({ ...routeOf(edge.source, edge.target), ...edge })),
  };
}

/** An SVG path that goes through the first and the last point, and bends at the others. */
function curve(points: Point[]): string {
  const steps = points.map(({ x, y }, place) => {
    const next = points[place + 1];
    if (!place || !next) return `${place ? "L" : "M"}${x} ${y}`;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return steps.join("");
}

const clipped = (text: string) =>
  text.length > CHARACTERS_MAX ? `${text.slice(0, CHARACTERS_MAX - 1)}…` : text;
