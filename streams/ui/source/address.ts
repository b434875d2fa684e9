// The URL alone decides what is shown. Its paths are Kestra's: /ui/TENANT/SECTION/...

import { computed, signal } from "@preact/signals";

const SECTIONS = ["executions", "flows", "pools", "cluster", "admin", "dashboards", "welcome", "namespaces"];
// Nothing follows these in a path, which tells them from a namespace of the same name.
const LISTS = ["triggers", "logs", "inbox", "holds"];

const url = signal(new URL(location.href));

/** The tenant of an address that names none. */
export const homeTenant = signal("main");

export const address = computed(() => {
  const words = url.value.pathname.split("/").filter(Boolean).slice(1);
  const [first] = words;
  const isSection = (place: number) =>
    [...SECTIONS, ...(place === words.length - 1 ? LISTS : [])].includes(words[place] ?? "");
  const hasTenant = first !== undefined && (!isSection(0) || isSection(1));
  return {
    tenant: hasTenant ? first : homeTenant.value,
    words: hasTenant ? words.slice(1) : words,
    query: url.value.searchParams,
  };
});

export interface FlowName {
  namespace: string;
  flowId: string;
}

export type Changes = Record<string, string | number | boolean | null | undefined>;

export const link = (...words: string[]) =>
  `/ui/${address.value.tenant}/${words.map(encodeURIComponent).join("/")}`;

export const flowLink = (flow: FlowName, ...tab: string[]) =>
  link("flows", "edit", flow.namespace, flow.flowId, ...tab);

export const executionLink = (flow: FlowName, id: string) =>
  link("executions", flow.namespace, flow.flowId, id);

export const parameter = (name: string) => address.value.query.get(name) ?? "";

/** A query string with its `?`. An empty value removes the parameter. */
export function queryString(changes: Changes, base?: URLSearchParams): string {
  const query = new URLSearchParams(base);
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined || value === null || value === "") query.delete(name);
    else query.set(name, String(value));
  }
  return query.size ? `?${query}` : "";
}

export function go(to: string) {
  history.pushState(null, "", to);
  url.value = new URL(location.href);
}

/** Changes a filter or a selection, which is not worth a step of the Back button. */
export function setQuery(changes: Changes) {
  history.replaceState(null, "", location.pathname + queryString(changes, address.value.query));
  url.value = new URL(location.href);
}

export function followLinks() {
  addEventListener("popstate", () => {
    url.value = new URL(location.href);
  });
  addEventListener("click", (event) => {
    const to = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : null;
    if (!to?.startsWith("/ui/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
  });
}
