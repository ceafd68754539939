import { useRef } from 'preact/hooks';

/**
 * Keeps a list's items in their places while the pointer or the keyboard is in it, so that a click hits what was aimed
 * at. Their contents still change. A new `version` lets them move, as when the reader has asked for another page.
 */
export function useStill<Item, Holder extends HTMLElement>(
  items: Item[],
  keyOf: (item: Item) => string,
  version = '',
) {
  const ref = useRef<Holder>(null);
  const shown = useRef({ items, version });
  // On a touch screen, what was touched last stays hovered.
  const selector = matchMedia('(hover: hover)').matches ? ':hover, :has(:focus-visible)' : ':active';
  const isHeld = ref.current?.matches(selector) === true && shown.current.version === version;
  const fresh = new Map(items.map((item) => [keyOf(item), item]));
  const still = isHeld ? shown.current.items.map((item) => fresh.get(keyOf(item)) ?? item) : items;
  shown.current = { items: still, version };
  const hasNews = still.length !== items.length || still.some((item) => !fresh.has(keyOf(item)));
  return { ref, items: still, hasNews };
}
