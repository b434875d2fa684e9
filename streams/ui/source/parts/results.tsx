import type { ComponentChildren } from "preact";
import { queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Page } from "../api/types";
import { Empty, Loaded } from "./basics";
import { Pager, paging } from "./pager";

interface Props<T> {
  title: string;
  route: string;
  query: URLSearchParams;
  noun: string;
  empty: ComponentChildren;
  every?: number;
  children: (results: T[]) => ComponentChildren;
}

/** The page of a search that the address asks for, kept fresh. */
export function Results<T>({ title, route, query, noun, empty, every = 3000, children }: Props<T>) {
  const found = useLive<Page<T>>(api(route + queryString(paging(), query)), { every });
  return (
    <section class="card" aria-label={title}>
      <Loaded live={found}>
        {({ results, total, totalIsEstimate }) =>
          total ? (
            <>
              {children(results)}
              <Pager total={total} isEstimate={totalIsEstimate} noun={noun} />
            </>
          ) : (
            <Empty>{empty}</Empty>
          )
        }
      </Loaded>
    </section>
  );
}
