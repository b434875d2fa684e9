// The small pieces that every view is made of.

import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { FlowName } from "../address";
import type { Live } from "../api/live";
import type { Label } from "../api/types";
import { dateText } from "../format";
import { type State, TONES } from "../states";

export interface Parent {
  children?: ComponentChildren;
}

/** Names the view, in the browser's tab too. Its children are what can be done there. */
export function Heading(props: Parent & { title: string; above?: ComponentChildren; state?: State }) {
  const { title, above, state, children } = props;
  useEffect(() => {
    document.title = [state, title, "Headrace"].filter(Boolean).join(" · ");
  }, [title, state]);
  return (
    <header class="heading">
      {above && <p class="above">{above}</p>}
      <h1>{title}</h1>
      {state && <Badge state={state} />}
      <div class="row end">{children}</div>
    </header>
  );
}

export const Badge = ({ state }: { state: State }) => <span class={`badge ${TONES[state]}`}>{state}</span>;

export const When = ({ date }: { date: string }) => (
  <time dateTime={date} title={date}>
    {dateText(date)}
  </time>
);

export const Empty = ({ children }: Parent) => <p class="empty">{children}</p>;

export const Notice = ({ tone, children }: Parent & { tone: string }) => (
  <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
    {children}
  </div>
);

export const Card = ({ title, tools, children }: Parent & { title: string; tools?: ComponentChildren }) => (
  <section class="card" aria-label={title}>
    <header>
      <h2>{title}</h2>
      {tools}
    </header>
    {children}
  </section>
);

export const Field = ({ label, hint, children }: Parent & { label: string; hint?: string }) => (
  <div class="field">
    {/* biome-ignore lint/a11y/noLabelWithoutControl: the child is the control */}
    <label>
      <span>{label}</span>
      {children}
    </label>
    {hint && <small>{hint}</small>}
  </div>
);

export const Fact = ({ name, children }: Parent & { name: string }) =>
  children ? (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  ) : null;

/** On a phone, a table that `wraps` breaks each row into lines, and does not scroll sideways. */
export const Table = ({ columns, wraps, children }: Parent & { columns: string[]; wraps?: boolean }) => (
  <div class={wraps ? "table wraps" : "table"}>
    <table>
      <thead>
        <tr>
          {columns.map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  </div>
);

/** An entry of a card's list. Unlike a table's row, it fits a phone. */
export const Item = (props: Parent & { flow: FlowName; to: string; aside: ComponentChildren }) => (
  <article class="item">
    <p>
      <a href={props.to}>{props.flow.flowId}</a> <span class="muted">{props.flow.namespace}</span>
    </p>
    <div class="muted">{props.aside}</div>
    <div class="about">{props.children}</div>
  </article>
);

export const ownLabels = (labels: Label[] = []) => labels.filter(({ key }) => !key.startsWith("system."));

export const Labels = ({ labels, to }: { labels?: Label[]; to: (label: string) => string }) => (
  <span class="labels">
    {ownLabels(labels).map(({ key, value }) => (
      <a key={key} href={to(`${key}:${value}`)} title={`${key}: ${value}`}>
        {key}: {value}
      </a>
    ))}
  </span>
);

export const Tabs = (props: {
  tabs: Record<string, string>;
  current: string;
  to: (tab: string) => string;
}) => (
  <nav class="tabs" aria-label="Tabs">
    {Object.entries(props.tabs).map(([tab, title]) => (
      <a key={tab} href={props.to(tab)} aria-current={tab === props.current && "page"}>
        {title}
      </a>
    ))}
  </nav>
);

/** Shows an answer, and above it any error. A lost connection or session is the shell's to report. */
export function Loaded<T>({ live, children }: { live: Live<T>; children: (data: T) => ComponentChildren }) {
  const { data, error } = live;
  const reason = error && ![0, 401].includes(error.status) && error.message;
  return (
    <>
      {reason && <Notice tone="bad">{reason}</Notice>}
      {data === undefined ? !reason && <p class="empty loading">Loading…</p> : children(data)}
    </>
  );
}
