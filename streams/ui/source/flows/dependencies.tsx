// Which flows call or trigger which.

import { useMemo } from "preact/hooks";
import { type FlowName, flowLink } from "../address";
import { useLive } from "../api/live";
import { Card, Empty, Loaded } from "../parts/basics";
import { Graph } from "../parts/lazy";

const RELATIONS = { FLOW_TASK: "calls", FLOW_TRIGGER: "triggers" };

interface Links {
  nodes: { uid: string; namespace: string; id: string }[];
  edges: { source: string; target: string; relation: keyof typeof RELATIONS }[];
}

export function Dependencies({ url, own }: { url: string; own?: FlowName }) {
  return (
    <Card title="Dependencies">
      <Loaded live={useLive<Links>(url, { every: 10_000 })}>
        {(links) => <Drawn links={links} own={own} />}
      </Loaded>
    </Card>
  );
}

function Drawn({ links, own }: { links: Links; own?: FlowName }) {
  const outline = useMemo(() => {
    const linked = new Set(links.edges.flatMap(({ source, target }) => [source, target]));
    const nodes = links.nodes.filter(({ uid }) => linked.has(uid));
    return {
      nodes: nodes.map(({ uid, namespace, id }) => ({ id: uid, type: namespace, name: id })),
      edges: links.edges.map((edge) => ({ ...edge, label: RELATIONS[edge.relation] })),
    };
  }, [links]);
  if (!links.edges.length) return <Empty>No call and no Flow trigger leads to or from here.</Empty>;
  const to = Object.fromEntries(
    links.nodes.map(({ uid, namespace, id }) => [uid, flowLink({ namespace, flowId: id }, "dependencies")]),
  );
  const selected = links.nodes.find(({ namespace, id }) => namespace === own?.namespace && id === own.flowId);
  return <Graph outline={outline} noun="flows" selected={selected?.uid} to={(uid) => to[uid] ?? ""} />;
}
