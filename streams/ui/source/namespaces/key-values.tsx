import { useState } from "preact/hooks";
import { parameter } from "../address";
import { api, LongNumber, Refusal, request, send, write } from "../api/client";
import { useLive } from "../api/live";
import { utf8Bytes, withLineEndsOf } from "../format";
import { Action } from "../parts/action";
import { Field, Loaded, Notice, Table, When } from "../parts/basics";
import { ask } from "../parts/dialog";
import { Words } from "../parts/filters";
import { Results } from "../parts/results";

interface Key {
  key: string;
  description?: string;
  updateDate: string;
  expirationDate?: string;
}

interface Value {
  type: string;
  value: unknown;
  sealed?: boolean;
}

const urlOf = (namespace: string, key: string) =>
  api(`/namespaces/${namespace}/kv/${encodeURIComponent(key)}`);

const textOf = ({ value }: Value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** Keeps every number's digits, so that an edit elsewhere in a value does not turn 1.0 into 1. */
const asWritten = (_: string, value: unknown, written?: { source: string }) =>
  typeof value === "number" && written ? new LongNumber(written.source) : value;

export function KeyValues({ namespace }: { namespace: string }) {
  const query = new URLSearchParams({ "filters[namespace][EQUALS]": namespace, q: parameter("q") });
  return (
    <>
      <search class="row">
        <Words name="q" label="Search" hint="Search by key" />
        <div class="end">
          <Action
            label="New value"
            title="New value"
            kind="primary"
            run={(fields) => create(namespace, fields)}
          >
            <Field label="Key" hint="Letters, digits, dots, dashes and underscores">
              <input name="key" required pattern="[A-Za-z0-9][A-Za-z0-9._\-]*" maxLength={250} />
            </Field>
            <ValueFields />
          </Action>
        </div>
      </search>
      <Results<Key> title="Values" route="/kv" query={query} noun="key" empty="There is no such key.">
        {(keys) => (
          <Table wraps columns={["Key", "Description", "Updated", "Expires", "Actions"]}>
            {keys.map((each) => (
              <Row key={each.key} url={urlOf(namespace, each.key)} listed={each} />
            ))}
          </Table>
        )}
      </Results>
    </>
  );
}

/** A value may have 16 MiB, so it is fetched only when its key is opened. */
function Row({ url, listed }: { url: string; listed: Key }) {
  const { key, description, updateDate, expirationDate } = listed;
  const [isOpen, setOpen] = useState(false);
  async function edit() {
    const answer = await request(url);
    const stored: Value = JSON.parse(answer, asWritten);
    async function save(fields: FormData) {
      if ((await request(url)) !== answer)
        throw new Refusal("The value has changed since you opened it.", 409);
      await set(url, fields, stored, listed);
    }
    ask({
      label: "Save",
      title: `Edit ${key}`,
      run: save,
      children: <ValueFields listed={listed} stored={stored} />,
    });
  }
  return (
    <tr>
      <td class="wide">
        <details onToggle={(event) => setOpen(event.currentTarget.open)}>
          <summary>{key}</summary>
          {isOpen && <Shown url={url} version={updateDate} />}
        </details>
      </td>
      <td class="clipped muted" title={description}>
        {description}
      </td>
      <td data-label="Updated">
        <When date={updateDate} />
      </td>
      <td data-label="Expires">{expirationDate && <When date={expirationDate} />}</td>
      <td>
        <div class="row">
          <Action label="Edit" run={edit} />
          <Action label="Delete" kind="danger" title={`Delete ${key}?`} run={() => write("DELETE", url)}>
            <p>No older value is kept.</p>
          </Action>
        </div>
      </td>
    </tr>
  );
}

const Shown = ({ url, version }: { url: string; version: string }) => (
  <Loaded live={useLive<Value>(url, { version })}>
    {(stored) => (
      <>
        <small>{stored.type}</small>
        <pre class="stored">{textOf(stored)}</pre>
      </>
    )}
  </Loaded>
);

function ValueFields({ listed, stored }: { listed?: Key; stored?: Value }) {
  const secondsLeft = Math.ceil((Date.parse(listed?.expirationDate ?? "") - Date.now()) / 1000);
  const ttl = secondsLeft ? `PT${Math.max(1, secondsLeft)}S` : "";
  const text = stored && !stored.sealed ? textOf(stored) : "";
  return (
    <>
      {stored?.sealed && (
        <Notice tone="warn">This value was made from a secret. What you save here is not encrypted.</Notice>
      )}
      <Field label="Value">
        <textarea name="value" rows={6} spellcheck={false} required={stored?.sealed} defaultValue={text} />
      </Field>
      <label class="row">
        <input name="isText" type="checkbox" defaultChecked={stored?.type === "STRING"} />
        Keep it as text, even if it reads as JSON or a date
      </label>
      <Field label="Description (optional)">
        <input name="description" defaultValue={listed?.description} />
      </Field>
      <Field label="Expires after (optional)">
        <input name="ttl" placeholder="PT1H" defaultValue={ttl} />
      </Field>
      <input type="hidden" name="ttlAtFirst" value={ttl} />
    </>
  );
}

async function create(namespace: string, fields: FormData) {
  const key = String(fields.get("key"));
  const taken = await send("GET", urlOf(namespace, key)).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (taken) throw new Refusal(`There is already a key ${key}. Edit it instead.`, 409);
  return set(urlOf(namespace, key), fields);
}

/** A field cannot show every value exactly, so the server is told to keep what has not been edited. */
function set(url: string, fields: FormData, stored?: Value, listed?: Key) {
  const original = stored && !stored.sealed ? textOf(stored) : undefined;
  const text = withLineEndsOf(original ?? "", String(fields.get("value")));
  const isText = fields.has("isText");
  const untouched = {
    value: text === original && isText === (stored?.type === "STRING"),
    description: fields.get("description") === (listed?.description ?? "").replace(/[\r\n]/g, ""),
    ttl: fields.get("ttl") === fields.get("ttlAtFirst"),
  };
  const query = new URLSearchParams();
  for (const [part, isKept] of Object.entries(untouched)) if (stored && isKept) query.append("keep", part);
  if (isText || stored?.type === "DATETIME") query.set("prefer", isText ? "STRING" : "DATETIME");
  const headers = ["ttl", "description"].map((name) => [name, utf8Bytes(String(fields.get(name)).trim())]);
  const given = Object.fromEntries(headers.filter(([, value]) => value));
  return write("PUT", `${url}?${query}`, isText ? JSON.stringify(text) : text, given);
}
