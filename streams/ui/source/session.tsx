import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { Refusal, request, SESSION_URL } from "./api/client";
import { useLive } from "./api/live";
import type { Session } from "./api/types";
import { utf8Bytes } from "./format";
import { Field, Notice } from "./parts/basics";

export const CurrentSession = createContext<Session>({ actor: null, groups: [], grants: [] });

export const useSession = () => useContext(CurrentSession);

export function Login() {
  const [problem, setProblem] = useState(signInProblem);
  const signsIn = useLive<{ signsIn: boolean }>(`${SESSION_URL}/provider`).data?.signsIn;
  const next = encodeURIComponent(location.pathname + location.search);

  async function logIn(form: HTMLFormElement) {
    const fields = new FormData(form);
    const Authorization = authorization(String(fields.get("user")), String(fields.get("secret")));
    try {
      await request(SESSION_URL, { method: "POST", headers: { Authorization } });
      location.reload(); // Nothing that was read for the last person may be shown to this one.
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (error.status === 401) setProblem("The server does not know these credentials.");
      else setProblem(error.status ? error.message : ""); // The shell reports a lost connection.
    }
  }

  return (
    <form
      class="card login stack"
      onSubmit={(event) => {
        event.preventDefault();
        logIn(event.currentTarget);
      }}
    >
      <h1>Log in</h1>
      {signsIn && (
        <button
          type="button"
          class="primary"
          onClick={() => location.assign(`${SESSION_URL}/login?next=${next}`)}
        >
          Use single sign-on
        </button>
      )}
      <Field label="User" hint="Leave it empty if you have a token.">
        <input name="user" autocomplete="username" />
      </Field>
      <Field label="Password or token">
        <input name="secret" type="password" autocomplete="current-password" required />
      </Field>
      {problem && <Notice tone="bad">{problem}</Notice>}
      <button type="submit" class={signsIn ? undefined : "primary"}>
        Log in
      </button>
    </form>
  );
}

/** Why a sign-in at the provider has just failed. The server leaves that in a cookie for a moment. */
const signInProblem = () => decodeURIComponent(/\bheadrace_problem=([^;]*)/.exec(document.cookie)?.[1] ?? "");

function authorization(user: string, secret: string) {
  return user ? `Basic ${btoa(utf8Bytes(`${user}:${secret}`))}` : `Bearer ${utf8Bytes(secret.trim())}`;
}
