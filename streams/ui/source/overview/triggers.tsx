// The triggers of all flows.

import { address, flowLink } from "../address";
import type { TriggerState } from "../api/types";
import { TRIGGER_COLUMNS, type Trigger, TriggerRow } from "../flows/triggers";
import { Heading, Table } from "../parts/basics";
import { NamespaceChoice, Words } from "../parts/filters";
import { Results } from "../parts/results";
import { CurrentNamespace } from "../roles";

export const TriggersView = () => (
  <>
    <Heading title="Triggers" />
    <search class="row">
      <NamespaceChoice />
      <Words name="q" label="Search" hint="Search by name" />
    </search>
    <Results<{ trigger: Trigger; state: TriggerState }>
      title="Triggers"
      route="/triggers/search"
      query={address.value.query}
      noun="trigger"
      empty="There is no such trigger."
    >
      {(results) => (
        <Table wraps columns={["Flow", ...TRIGGER_COLUMNS]}>
          {results.map(({ trigger, state }) => (
            <CurrentNamespace.Provider
              key={`${state.namespace} ${state.flowId} ${trigger.id}`}
              value={state.namespace}
            >
              <TriggerRow trigger={trigger} state={state}>
                <td class="clipped" title={`${state.namespace}.${state.flowId}`}>
                  <a href={flowLink(state, "triggers")}>{state.flowId}</a>
                  <p class="muted">{state.namespace}</p>
                </td>
              </TriggerRow>
            </CurrentNamespace.Provider>
          ))}
        </Table>
      )}
    </Results>
  </>
);
