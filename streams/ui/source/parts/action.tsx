// A button that changes something. Someone who may only read sees none.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Refusal } from "../api/client";
import { useSession } from "../session";
import { Notice, type Parent } from "./basics";

interface Props extends Parent {
  label: string;
  /** With a title, it asks first: in a dialog, whose fields are the children. */
  title?: string;
  kind?: "primary" | "danger";
  run: (fields: FormData) => Promise<unknown>;
}

export function Action({ label, title, kind, run, children }: Props) {
  const [isOpen, setOpen] = useState(false);
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState("");
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    if (isOpen) dialog.current?.showModal();
  }, [isOpen]);
  if (!useSession().writes) return null;

  async function attempt(fields: FormData) {
    if (isBusy) return;
    setBusy(true);
    setProblem("");
    try {
      await run(fields);
      dialog.current?.close();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      setProblem(error.message);
      setOpen(true);
    } finally {
      setBusy(false);
    }
  }

  function close() {
    setOpen(false);
    setProblem("");
  }

  return (
    <>
      <button
        type="button"
        class={kind}
        aria-busy={isBusy}
        onClick={() => (title ? setOpen(true) : attempt(new FormData()))}
      >
        {label}
      </button>
      {isOpen && (
        <dialog ref={dialog} aria-label={title ?? label} onClose={close}>
          <form
            class="stack"
            onSubmit={(event) => {
              event.preventDefault();
              attempt(new FormData(event.currentTarget));
            }}
          >
            <h2>{title ?? label}</h2>
            {children}
            {problem && <Notice tone="bad">{problem}</Notice>}
            <div class="row end">
              <button type="button" onClick={() => dialog.current?.close()}>
                Cancel
              </button>
              <button type="submit" class={kind ?? "primary"} aria-busy={isBusy}>
                {label}
              </button>
            </div>
          </form>
        </dialog>
      )}
    </>
  );
}
