import { api, write } from "../api/client";
import { Action } from "../parts/action";
import { Field } from "../parts/basics";

const KEY_CHARACTERS_SHOWN = 200;

export function SendEvent(props: { namespace: string; name: string; shownKey: string }) {
  const { namespace, name, shownKey } = props;
  // An input would drop a line break, so the key is asked for only if it may have been cut.
  const isWhole = [...shownKey].length < KEY_CHARACTERS_SHOWN;

  function sendEvent(fields: FormData, requestKey: Record<string, string>) {
    const key = encodeURIComponent(isWhole ? shownKey : String(fields.get("key")));
    // The body goes as it was typed, so that its numbers keep their digits.
    return write("POST", api(`/events/${namespace}/${name}/${key}`), String(fields.get("body")), requestKey);
  }

  return (
    <Action label="Send the event" title={`Send ${name}`} run={sendEvent}>
      <p class="text">
        It goes to the wait that began first for the key <b>{shownKey}</b>, and is kept if none waits any
        more.
      </p>
      {!isWhole && (
        <Field label="Key" hint="Only its start is shown above.">
          <input name="key" required />
        </Field>
      )}
      <Field label="Body (optional)" hint="Any JSON.">
        <textarea name="body" rows={5} />
      </Field>
    </Action>
  );
}
