// The frame of every view, and the routing from an address to a view.

import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { address, homeTenant, link } from "./address";
import { isConnected, mustLogIn, request, SESSION_URL } from "./api/client";
import { useLive } from "./api/live";
import type { Session } from "./api/types";
import { AuditView } from "./cluster/audit";
import { ClusterView } from "./cluster/view";
import { ExecutionView } from "./execution/view";
import { ExecutionsView } from "./executions/view";
import { draftsOf, dropDrafts } from "./flows/drafts";
import { NewFlowView } from "./flows/editing";
import { FlowsView } from "./flows/list";
import { FlowView } from "./flows/view";
import { counted } from "./format";
import { HoldBanner, HoldsView } from "./holds/view";
import { NamespacesView, NamespaceView } from "./namespaces/view";
import { InboxView } from "./overview/inbox";
import { LogsView } from "./overview/logs";
import { TriggersView } from "./overview/triggers";
import { OverviewView } from "./overview/view";
import { Button } from "./parts/action";
import { Heading, Loaded, Notice } from "./parts/basics";
import { Dialog, dismiss } from "./parts/dialog";
import { PoolsView, PoolView } from "./pools/view";
import { CurrentNamespace, grantsOf, may } from "./roles";
import { CurrentSession, Login } from "./session";
import { otherTheme, switchTheme } from "./theme";

const SECTIONS = {
  dashboards: "Overview",
  executions: "Executions",
  flows: "Flows",
  triggers: "Triggers",
  logs: "Logs",
  inbox: "Inbox",
  namespaces: "Namespaces",
  pools: "Pools",
  holds: "Holds",
  audit: "Audit",
  cluster: "Cluster",
};
const IS_OFFERED: Record<string, (session: Session) => boolean> = {
  pools: (session) => may(session, "viewer"),
  audit: (session) => grantsOf(session, "admin").length > 0,
};
const KESTRA_SECTIONS: Record<string, string> = {
  welcome: "dashboards",
  admin: "cluster",
};

export function Shell() {
  // Polling the session is how an idle view learns that the server has gone, or is back.
  const isAsking = !mustLogIn.value || !isConnected.value;
  const session = useLive<Session>(isAsking ? SESSION_URL : undefined, { every: 2000, timeout: 5000 });
  const current = mustLogIn.value ? undefined : session.data;
  homeTenant.value = homeOf(session.data);

  const { tenant, words } = address.value;
  const [named = "dashboards", ...rest] = words;
  const section = KESTRA_SECTIONS[named] ?? named;
  const path = section === named ? rest : [];
  const view = [tenant, section, ...path.slice(0, 3)].join("/");

  // The dialog closes when the user changes, since it may show the last one's draft.
  useLayoutEffect(() => (current?.actor === undefined ? undefined : dismiss), [current?.actor]);

  const main = useRef<HTMLElement>(null);
  const shown = useRef(view);
  useLayoutEffect(() => {
    if (shown.current === view) return;
    shown.current = view;
    dismiss();
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [view]);

  return (
    <>
      <header class="top">
        <a class="brand" href={link("dashboards")}>
          <img src="/assets/icon.svg" alt="" width="22" height="22" />
          Headrace
        </a>
        <nav aria-label="Sections">
          {Object.entries(SECTIONS)
            .filter(([name]) => !current || (IS_OFFERED[name]?.(current) ?? true))
            .map(([name, title]) => (
              <a key={name} href={link(name)} aria-current={name === section && "page"}>
                {title}
              </a>
            ))}
        </nav>
        {tenant !== "main" && <span class="muted">Tenant {tenant}</span>}
        {current?.actor && <LogOut session={current} />}
        <button type="button" class="plain" onClick={switchTheme}>
          Use {otherTheme.value} theme
        </button>
      </header>
      {!isConnected.value && (
        <p class="offline warn" role="alert">
          The connection is lost, so this may be out of date. Trying again…
        </p>
      )}
      <main ref={main} tabIndex={-1} class="stack">
        {mustLogIn.value ? (
          <Login />
        ) : (
          <Loaded live={session}>
            {(current) => (
              <CurrentSession.Provider value={current}>
                {!grantsOf(current, "viewer").length ? (
                  <Notice tone="warn">
                    You have no role in the tenant {tenant}.{" "}
                    {current.grants.length ? (
                      <a href={`/ui/${homeOf(current)}/executions`}>Go to {homeOf(current)}</a>
                    ) : (
                      `Ask an admin to grant one to ${current.actor}.`
                    )}
                  </Notice>
                ) : (
                  <>
                    {section !== "holds" && <HoldBanner key={tenant} />}
                    <View key={`${view} ${current.actor}`} section={section} path={path} />
                  </>
                )}
                <Dialog />
              </CurrentSession.Provider>
            )}
          </Loaded>
        )}
      </main>
    </>
  );
}

function homeOf(session?: Session) {
  const tenants = session?.grants.map(({ tenant }) => tenant ?? "main") ?? [];
  return tenants.includes("main") ? "main" : (tenants[0] ?? "main");
}

function LogOut({ session }: { session: Session }) {
  const drafts = draftsOf(session);
  async function logOut() {
    await request(SESSION_URL, { method: "DELETE" });
    dropDrafts(drafts);
    location.reload();
  }
  const title = drafts.length ? `Log out, and lose ${counted(drafts.length, "unsaved draft")}?` : undefined;
  return (
    <Button label={`Log out ${session.actor}`} title={title} look="plain" run={logOut}>
      <p>You are still logged in.</p>
    </Button>
  );
}

function View({ section, path }: { section: string; path: string[] }) {
  const [fault] = useErrorBoundary((error) => reportError(error));
  if (fault) return <Notice tone="bad">This view cannot be drawn: {String(fault)}</Notice>;

  const [first, second, third, tab] = path;
  if (section === "executions" && !first) return <ExecutionsView />;
  if (section === "executions" && third) return <ExecutionView id={third} tab={tab} />;
  if (section === "executions" && first && !second) return <ExecutionView id={first} />;
  if (section === "flows" && !first) return <FlowsView />;
  if (section === "flows" && first === "new") return <NewFlowView />;
  if (section === "flows" && first === "edit" && second && third) {
    return (
      <CurrentNamespace.Provider value={second}>
        <FlowView name={{ namespace: second, flowId: third }} tab={tab} />
      </CurrentNamespace.Provider>
    );
  }
  if (section === "dashboards") return <OverviewView />;
  if (section === "triggers") return <TriggersView />;
  if (section === "logs") return <LogsView />;
  if (section === "inbox") return <InboxView />;
  if (section === "namespaces")
    return second ? <NamespaceView namespace={second} tab={third} /> : <NamespacesView />;
  if (section === "pools") return first ? <PoolView name={first} /> : <PoolsView />;
  if (section === "holds") return <HoldsView />;
  if (section === "audit") return <AuditView />;
  if (section === "cluster") return <ClusterView />;
  return <Heading title="There is no such page" />;
}
