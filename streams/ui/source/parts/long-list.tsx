// A scrolling list of any length. It is cut into blocks, and one that is out of sight is an empty box.

import type { ComponentChildren, HTMLAttributes } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

interface Props {
  count: number;
  blockSize: number;
  /** A row may turn out higher than this. */
  rowHeight: number;
  /** Whether it starts at its end. A list that is at its end stays there as it grows. */
  startsAtEnd?: boolean;
  /** A row to keep in sight, if all are of one height. */
  shownRow?: number;
  attributes: HTMLAttributes<HTMLDivElement>;
  children: (from: number, to: number) => ComponentChildren;
}

export function LongList(props: Props) {
  const { count, blockSize, rowHeight, startsAtEnd = false, shownRow = -1 } = props;
  const blocks = Math.ceil(count / blockSize);
  const pane = useRef<HTMLDivElement>(null);
  const heights = useRef(new Map<number, number>());
  const scroll = useRef({ top: 0, isAtEnd: startsAtEnd });
  const [near, setNear] = useState(new Set(startsAtEnd ? [] : [0]));

  useLayoutEffect(() => {
    const root = pane.current;
    const content = root?.firstElementChild;
    if (!root || !content) return;
    const boxes = [...content.children].slice(0, blocks);
    const nearNow = new Set<number>();
    const sight = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting, boundingClientRect } of entries) {
          const block = Number((target as HTMLElement).dataset.block);
          if (isIntersecting) nearNow.add(block);
          else if (nearNow.delete(block)) heights.current.set(block, boundingClientRect.height);
        }
        setNear(new Set(nearNow));
      },
      { root, rootMargin: `${blockSize * rowHeight}px 0px` },
    );
    const growth = new ResizeObserver(() => {
      if (scroll.current.isAtEnd) root.scrollTop = root.scrollHeight;
    });
    for (const box of boxes) sight.observe(box);
    growth.observe(content);
    return () => {
      sight.disconnect();
      growth.disconnect();
    };
  }, [blocks, blockSize, rowHeight]);

  useLayoutEffect(() => {
    const root = pane.current;
    if (!root || shownRow < 0) return;
    const top = shownRow * rowHeight;
    root.scrollTop = Math.max(Math.min(root.scrollTop, top), top + rowHeight - root.clientHeight);
  }, [shownRow, rowHeight]);

  function noteScroll({ scrollTop, scrollHeight, clientHeight }: HTMLElement) {
    const wasLeftBehind = scroll.current.isAtEnd && scrollTop >= scroll.current.top;
    scroll.current = {
      top: scrollTop,
      isAtEnd: wasLeftBehind || scrollHeight - scrollTop - clientHeight < 2,
    };
  }

  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard scrolls it
    <div ref={pane} tabIndex={0} onScroll={(event) => noteScroll(event.currentTarget)} {...props.attributes}>
      <div>
        {Array.from({ length: blocks }, (_, block) => {
          const from = block * blockSize;
          const to = Math.min(count, from + blockSize);
          const height = Math.max(heights.current.get(block) ?? 0, (to - from) * rowHeight);
          return (
            <div key={from} class="block" data-block={block} style={`--height: ${height}px`}>
              {near.has(block) && props.children(from, to)}
            </div>
          );
        })}
      </div>
    </div>
  );
}
