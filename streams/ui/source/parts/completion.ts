// Completes types, properties and choices from the JSON Schema of a flow.
// It goes by indentation, since a line that is being typed seldom parses.

import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { api, Refusal, send } from "../api/client";

interface Schema {
  $ref?: string;
  allOf?: Schema[];
  anyOf?: Schema[];
  items?: Schema;
  if?: Schema;
  then?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  definitions?: Record<string, Schema>;
  required?: string[];
  enum?: unknown[];
  type?: string | string[];
  description?: string;
  default?: unknown;
}

interface Line {
  /** Where its key starts, after any dash. */
  column: number;
  startsItem: boolean;
  key: string;
  value: string;
}

const LINE = /^( *(?:- +)*)(?:["']?([^\s:#"']+)["']?:(?: +|$))?["']?([^#"']*)/;
const WORD = /[\w.$-]*$/;
const UNWANTED = /^(Deprecated|Not supported|Has no effect):/;

let fetched: Schema | undefined;

export async function complete({
  state,
  pos,
  explicit,
}: CompletionContext): Promise<CompletionResult | null> {
  const { number, from, text } = state.doc.lineAt(pos);
  const typed = text.slice(0, pos - from);
  const line = parsed(typed);
  const isInWord =
    typed.endsWith(line.value) && WORD.exec(line.value)?.[0] === line.value && line.value !== "-";
  if (!isInWord || typed.includes("#") || typed.endsWith(":") || !(explicit || line.key || line.value))
    return null;
  try {
    fetched ??= await send<Schema>("GET", api("/schemas/flow"));
  } catch (error) {
    if (error instanceof Refusal) return null;
    throw error;
  }
  const lines = state.doc.toJSON().map((each) => (/^\s*(#|$)/.test(each) ? undefined : parsed(each)));
  lines[number - 1] = { ...line, value: "" };
  const { schemas, written } = mapAt(fetched, lines, number - 1);
  const options = line.key ? values(fetched, schemas, line.key) : properties(schemas, written);
  return { from: pos - line.value.length, options, validFor: /^[\w.$-]*$/ };
}

function parsed(text: string): Line {
  const [, lead = "", key = "", value = ""] = LINE.exec(text) ?? [];
  return { column: lead.length, startsItem: lead.includes("-"), key, value };
}

/** The schemas of the map that a line is in, and the keys that the map already has. */
function mapAt(
  root: Schema,
  lines: (Line | undefined)[],
  at: number,
): { schemas: Schema[]; written: string[] } {
  const column = lines[at]?.column ?? 0;
  const isOutside = (line?: Line) => Boolean(line && line.column < column);
  const startsItem = (line?: Line) => line?.column === column && line.startsItem;
  const parent = lines.findLastIndex((line, place) => place < at && isOutside(line));
  const first = Math.max(
    parent + 1,
    lines.findLastIndex((line, place) => place <= at && startsItem(line)),
  );
  const end = lines.findIndex((line, place) => place > at && (isOutside(line) || startsItem(line)));
  const siblings = lines.slice(first, end < 0 ? undefined : end).filter((line) => line?.column === column);
  const type = siblings.find((line) => line?.key === "type")?.value.trim();
  const declared = parent < 0 ? [root] : under(mapAt(root, lines, parent).schemas, lines[parent]?.key ?? "");
  return {
    schemas: declared.flatMap((each) => expanded(root, each, type)),
    written: siblings.map((line) => line?.key ?? ""),
  };
}

const under = (schemas: Schema[], key: string) =>
  schemas
    .map((each) => each.properties?.[key] ?? each.additionalProperties)
    .filter((each) => typeof each === "object");

/** A schema with all that it refers to. Of a family's cases, only that of `type` counts. */
function expanded(root: Schema, schema: Schema | undefined, type?: string): Schema[] {
  if (!schema) return [];
  if (schema.if) return namesOf(schema).includes(type) ? expanded(root, schema.then, type) : [];
  const referred = root.definitions?.[schema.$ref?.replace("#/definitions/", "") ?? ""];
  const parts = [referred, schema.items, ...(schema.allOf ?? []), ...(schema.anyOf ?? [])];
  return [schema, ...parts.flatMap((each) => expanded(root, each, type))];
}

/** The current name of a case's type, and then its old ones. */
const namesOf = (schema: Schema) => schema.if?.properties?.type?.enum ?? [];

function properties(schemas: Schema[], written: string[]): Completion[] {
  const required = schemas.flatMap((each) => each.required ?? []);
  const all = new Map(schemas.flatMap((each) => Object.entries(each.properties ?? {})));
  return [...all]
    .filter(([name, { description = "" }]) => !written.includes(name) && !UNWANTED.test(description))
    .map(([name, schema]) => ({
      label: name,
      apply: `${name}: `,
      detail: hintOf(schema, required.includes(name)),
      info: schema.description,
      boost: Number(required.includes(name)),
    }));
}

function hintOf(schema: Schema, isRequired: boolean) {
  if (schema.default !== undefined) return `default ${JSON.stringify(schema.default)}`;
  const { type } = schema.anyOf?.[0] ?? schema;
  return [[type].flat()[0], isRequired && "required"].filter(Boolean).join(", ");
}

function values(root: Schema, schemas: Schema[], key: string): Completion[] {
  const cases = key === "type" ? schemas.flatMap((each) => each.allOf ?? []).filter((each) => each.if) : [];
  if (cases.length)
    return cases.map((each) => ({ label: String(namesOf(each)[0]), info: each.then?.description }));
  const choices = under(schemas, key)
    .flatMap((each) => expanded(root, each))
    .flatMap((each) => each.enum ?? (String(each.type) === "boolean" ? [true, false] : []));
  return [...new Set(choices)].map((each) => ({ label: String(each) }));
}
