import { useLayoutEffect, useRef } from 'preact/hooks';

/** Keeps the row under the pointer where it is on the screen, when what is above it grows or shrinks. */
export function useAnchor() {
  const content = useRef<HTMLElement>(null);
  const row = matchMedia('(hover: hover)').matches
    ? document.querySelector('tbody:hover, .problems li:hover')
    : null;
  const before = row?.getBoundingClientRect().top;

  useLayoutEffect(() => {
    const { style } = content.current ?? {};
    if (!style) return;
    if (!row?.isConnected) return void style.removeProperty('margin-top');
    const moved = () => row.getBoundingClientRect().top - before!;
    scrollBy(0, moved());
    // What scrolling cannot make up for, as at the top of the page.
    style.marginTop = `${(parseFloat(style.marginTop) || 0) - moved()}px`;
  });
  return content;
}
