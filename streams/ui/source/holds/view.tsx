import { useState } from "preact/hooks";
import { type Changes, link, queryString } from "../address";
import { api, write } from "../api/client";
import { useLive } from "../api/live";
import type { Hold, Session } from "../api/types";
import { counted, numberText } from "../format";
import { Button } from "../parts/action";
import { Card, Empty, Field, Heading, Loaded, Notice, Table, When } from "../parts/basics";
import { grantsOf, may } from "../roles";
import { useSession } from "../session";

const NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._\\-]*";
const KINDS = {
  namespace: "A namespace, and those below it",
  flow: "A flow",
  tenant: "This tenant",
  everything: "Every tenant",
};

type Scope = Pick<Hold, "namespace" | "flowId">;

function scopeText({ tenant, namespace, flowId }: Hold) {
  if (namespace) return flowId ? `The flow ${namespace}.${flowId}` : `The namespace ${namespace}`;
  return tenant ? `The tenant ${tenant}` : "Everything";
}

const urlOf = ({ namespace, flowId }: Scope, query: Changes) =>
  api(["/holds", namespace, flowId].filter(Boolean).join("/") + queryString(query));

const mayHoldEverything = (session: Session) =>
  grantsOf(session, "operator").some((each) => !each.tenant && !each.namespace);

export function HoldBanner() {
  const { data } = useLive<Hold[]>(api("/holds?counts=false"), { every: 5000 });
  const [first, ...others] = data?.filter((hold) => !hold.perSecond) ?? [];
  if (!first) return null;
  return (
    <Notice tone="warn">
      {scopeText(first)} is held: {first.reason}{" "}
      <a href={link("holds")}>{others.length ? `See all ${others.length + 1} holds` : "See the hold"}</a>
    </Notice>
  );
}

export function HoldsView() {
  const live = useLive<Hold[]>(api("/holds"), { every: 2000 });
  const mayHold = grantsOf(useSession(), "operator").length > 0;
  return (
    <>
      <Heading title="Holds">
        {mayHold && (
          <Button label="Hold" title="Hold work" kind="primary" run={add}>
            <HoldFields />
          </Button>
        )}
      </Heading>
      <Card title="Holds">
        <Loaded live={live}>
          {(holds) =>
            holds.length ? (
              <Table wraps columns={["Held", "Reason", "Since", "Waiting", "Status", "Actions"]}>
                {holds.map((hold) => (
                  <Row key={hold.id} hold={hold} />
                ))}
              </Table>
            ) : (
              <Empty>
                Nothing is held. A hold makes work wait, as for maintenance, and loses none of it.
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

function Row({ hold }: { hold: Hold }) {
  const session = useSession();
  const mayRelease = hold.tenant ? may(session, "operator", hold.namespace) : mayHoldEverything(session);
  function release(fields: FormData) {
    const query = { everything: !hold.tenant || undefined, perSecond: String(fields.get("pace")) };
    return write("DELETE", urlOf(hold, { ...query, ifId: hold.id }));
  }
  return (
    <tr>
      <td>{scopeText(hold)}</td>
      <td class="wide text">{hold.reason}</td>
      <td>
        <When date={hold.date} /> {hold.actor && <span class="muted">by {hold.actor}</span>}
      </td>
      <td>{hold.queued !== undefined && `${numberText(hold.queued)} queued`}</td>
      <td>{statusText(hold)}</td>
      <td>
        {mayRelease && !hold.perSecond && (
          <Button label="Release" title="Release this hold?" run={release}>
            <p>
              {scopeText(hold)} is held: {hold.reason}
            </p>
            <Field label="Per second" hint="How fast what has waited goes on, the oldest first">
              <input name="pace" type="number" min={1} max={10_000} required defaultValue="50" />
            </Field>
          </Button>
        )}
      </td>
    </tr>
  );
}

function statusText({ perSecond, quiet, busy }: Hold) {
  if (perSecond) return `Released, at ${numberText(perSecond)} a second`;
  if (quiet) return "All is quiet";
  return busy ? `${counted(busy, "execution")} still at work` : "Not yet known to be quiet";
}

function add(fields: FormData) {
  const [namespace, flowId] = ["namespace", "flowId"].map((name) => fields.get(name)?.toString());
  const url = urlOf({ namespace, flowId }, { everything: fields.get("kind") === "everything" || undefined });
  return write("PUT", url, { reason: fields.get("reason"), drains: fields.get("running") === "drain" });
}

function HoldFields() {
  const [kind, setKind] = useState("namespace");
  const session = useSession();
  const allowed: Record<string, boolean> = {
    tenant: may(session, "operator"),
    everything: mayHoldEverything(session),
  };
  const kinds = Object.entries(KINDS).filter(([name]) => allowed[name] ?? true);
  return (
    <>
      <Field label="What to hold">
        <select name="kind" onChange={(event) => setKind(event.currentTarget.value)}>
          {kinds.map(([name, text]) => (
            <option key={name} value={name}>
              {text}
            </option>
          ))}
        </select>
      </Field>
      {["namespace", "flow"].includes(kind) && (
        <Field label="Namespace">
          <input name="namespace" required pattern={NAME_PATTERN} maxLength={150} />
        </Field>
      )}
      {kind === "flow" && (
        <Field label="Flow">
          <input name="flowId" required pattern={NAME_PATTERN} maxLength={100} />
        </Field>
      )}
      <Field label="Reason" hint="It is shown to whoever wonders why their work waits.">
        <input name="reason" required maxLength={1000} />
      </Field>
      <Field label="Running executions">
        <select name="running">
          <option value="stop">Stop before their next task</option>
          <option value="drain">Go on to their end</option>
        </select>
      </Field>
    </>
  );
}
