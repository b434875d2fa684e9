// A form made from declared inputs. The server checks the values: it alone can render their templates.
// A field cannot hold every value exactly, so only one that was touched is read.

import { Fragment } from "preact";
import { useRef } from "preact/hooks";
import type { Input } from "../api/types";
import { fieldDate, isoDate } from "../format";
import { Field } from "./basics";

const FIELD_TYPES: Record<string, object> = {
  INT: { type: "number" },
  FLOAT: { type: "number", step: "any" },
  DATE: { type: "date" },
  TIME: { type: "time", step: 1 },
  DATETIME: { type: "datetime-local", step: 1 },
  SECRET: { type: "password", autocomplete: "off" },
};
const EXAMPLES: Record<string, string> = {
  DURATION: "PT1H30M",
  ARRAY: '["a", "b"]',
  MULTISELECT: '["a", "b"]',
  URI: "https://example.com",
};

// With a prefix, no input can hide a property of the form, or take the name of another field.
const fieldName = (input: Input) => `input:${input.id}`;

const TOUCHED = "touched";

const isClosedChoice = (input: Input) => Boolean(input.values) && !input.allowCustomValue;

const labelOf = ({ valueLabels = {} }: Input, value: string) =>
  Object.hasOwn(valueLabels, value) ? valueLabels[value] : value;

/** The text that a field starts with. It is empty for a template, which only the server can render. */
const suggestion = ({ suggested, type }: Input) =>
  /\{[{%#]/.test(suggested) || type === "FILE" ? "" : suggested;

function suggestedChoices(input: Input): string[] {
  try {
    return [JSON.parse(suggestion(input))].flat();
  } catch {
    return [];
  }
}

export const InputFields = ({ inputs }: { inputs: Input[] }) => (
  <>
    {inputs.map((input, index) => (
      <Fragment key={input.id}>
        {input.form && input.form.id !== inputs[index - 1]?.form?.id && (
          <div>
            <h3>{input.form.displayName ?? input.form.id}</h3>
            {input.form.description && <small class="muted">{input.form.description}</small>}
          </div>
        )}
        <Watched input={input} />
      </Fragment>
    ))}
  </>
);

function Watched({ input }: { input: Input }) {
  const mark = useRef<HTMLInputElement>(null);
  return (
    <div onInput={() => mark.current?.setAttribute("value", input.id)}>
      <InputField input={input} />
      <input ref={mark} type="hidden" name={TOUCHED} />
    </div>
  );
}

function InputField({ input }: { input: Input }) {
  const label = (input.displayName ?? input.id) + (input.required ? "" : " (optional)");
  const hint = [
    input.description,
    input.defaults !== null && !suggestion(input) && `If left empty: ${input.suggested}`,
    input.dependsOn?.condition && `Used only if ${input.dependsOn.condition}`,
  ]
    .filter(Boolean)
    .join("\n");
  if (input.type !== "MULTISELECT" || !isClosedChoice(input)) {
    return (
      <Field label={label} hint={hint}>
        <Control input={input} />
      </Field>
    );
  }
  return (
    <fieldset class="field">
      <legend>{label}</legend>
      {input.values?.map((value) => (
        <label key={value} class="row">
          <input
            type="checkbox"
            name={fieldName(input)}
            value={value}
            defaultChecked={suggestedChoices(input).includes(value)}
          />
          {labelOf(input, value)}
        </label>
      ))}
      {hint && <small>{hint}</small>}
    </fieldset>
  );
}

function Control({ input }: { input: Input }) {
  const { type } = input;
  const start = type === "DATETIME" ? fieldDate(suggestion(input)) : suggestion(input);
  const required = input.required && input.defaults === null && !input.dependsOn && !input.autoSelectFirst;
  const shared = { name: fieldName(input), required };
  if (type === "FILE") return <input type="file" accept={input.allowedFileExtensions?.join()} {...shared} />;
  if (type === "BOOL" || isClosedChoice(input)) {
    return (
      <select {...shared}>
        {["", ...(input.values ?? ["true", "false"])].map((value) => (
          <option key={value} value={value} selected={value === start}>
            {labelOf(input, value)}
          </option>
        ))}
      </select>
    );
  }
  if (["JSON", "YAML", "ION"].includes(type) || start.includes("\n")) {
    return <textarea rows={4} spellcheck={false} placeholder={type} defaultValue={start} {...shared} />;
  }
  const placeholder = input.values?.join(", ") ?? EXAMPLES[type];
  return <input placeholder={placeholder} defaultValue={start} {...FIELD_TYPES[type]} {...shared} />;
}

/** Pairs of input id and value. A default that was left alone is left out, and so is an empty field. */
export function givenValues(inputs: Input[], fields: FormData): [string, string | File][] {
  return inputs.flatMap((input) => {
    if (!fields.getAll(TOUCHED).includes(input.id)) {
      return input.defaults === null && suggestion(input) ? [[input.id, suggestion(input)]] : [];
    }
    const value = givenValue(input, fields.getAll(fieldName(input)));
    const isCleared = input.type === "STRING" && suggestion(input);
    return value || isCleared ? [[input.id, value]] : [];
  });
}

function givenValue(input: Input, entries: (string | File)[]): string | File {
  const [value = ""] = entries;
  if (value instanceof File) return value.name ? value : "";
  if (input.type === "MULTISELECT" && isClosedChoice(input)) {
    return value || suggestion(input) ? JSON.stringify(entries) : "";
  }
  if (input.type === "TIME" && value.length === "00:00".length) return `${value}:00`;
  return input.type === "DATETIME" ? isoDate(value) : value;
}

/** Text goes as a file, since in a plain part the browser would turn each line break into CRLF. */
export function multipart(inputs: Input[], fields: FormData): FormData {
  const body = new FormData();
  for (const [id, value] of givenValues(inputs, fields)) {
    body.append(id, value instanceof File ? value : new Blob([value]));
  }
  return body;
}
