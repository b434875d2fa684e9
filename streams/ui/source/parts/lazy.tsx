import type { FunctionComponent } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Notice } from "./basics";

/** A component whose library is fetched only once it is wanted. */
export function lazy<Props extends object>(load: () => Promise<FunctionComponent<Props>>) {
  let Loaded: FunctionComponent<Props> | undefined;
  return (props: Props) => {
    const [outcome, setOutcome] = useState<"loaded" | "failed">();
    useEffect(() => {
      load().then(
        (component) => {
          Loaded = component;
          setOutcome("loaded");
        },
        () => setOutcome("failed"),
      );
    }, []);
    if (Loaded) return <Loaded {...props} />;
    if (outcome !== "failed") return <p class="empty loading">Loading…</p>;
    return <Notice tone="bad">This part of the page could not be fetched. Reload the page.</Notice>;
  };
}

export const Chart = lazy(async () => (await import("./chart")).Chart);
export const Editor = lazy(async () => (await import("./editor")).Editor);
export const Graph = lazy(async () => (await import("./graph")).Graph);
