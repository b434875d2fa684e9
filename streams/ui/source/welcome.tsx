import { address, link } from "./address";

export function Welcome() {
  const { tenant } = address.value;
  const options = ` --server ${location.origin}${tenant === "main" ? "" : ` --tenant ${tenant}`}`;
  return (
    <div class="welcome stack">
      <h2>Run your first flow</h2>
      <p>
        A flow is a list of tasks, in Kestra's YAML. The editor opens with a small one: save it, and start it.
      </p>
      <p>
        <a class="button primary" href={link("flows", "new")}>
          Write a flow
        </a>
      </p>
      <p>Or deploy a file from a terminal:</p>
      <pre>
        {`headrace flow deploy examples/hello.yaml${options}\n`}
        {`headrace execution start examples.hello${options}`}
      </pre>
    </div>
  );
}
