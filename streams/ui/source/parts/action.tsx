// A button that changes something. Someone who lacks its role does not see it.

import { useState } from "preact/hooks";
import { Refusal } from "../api/client";
import type { Role } from "../api/types";
import { useMay } from "../roles";
import { ask, newRequestKey, type Question } from "./dialog";

/** With a title it asks first, in a dialog. Without one, only a refusal opens the dialog. */
export const Action = ({ needs = "operator", ...question }: Question & { needs?: Role }) =>
  useMay(needs) ? <Button {...question} /> : null;

export function Button({ look, ...question }: Question & { look?: "plain" }) {
  const { label, title, kind, run } = question;
  const [isBusy, setBusy] = useState(false);

  async function press({ detail }: MouseEvent) {
    // By the second click of a double click, another button may have taken this one's place.
    if (isBusy || detail > 1) return;
    if (title) return ask(question);
    setBusy(true);
    try {
      await run(new FormData(), newRequestKey());
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      ask({ ...question, refusal: error });
    } finally {
      setBusy(false);
    }
  }

  return (
    <button type="button" class={look ?? kind} aria-busy={isBusy} onClick={press}>
      {label}
    </button>
  );
}
