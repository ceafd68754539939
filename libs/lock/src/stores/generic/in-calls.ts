/** A read also has the state's row, which makes 256. */
const MAX_ROWS = 255;
/** Encoded, this stays under the 16 MB that MariaDB and MongoDB take at once. */
const MAX_CHARACTERS = 2_000_000;

/** Splits items into lists that one call of a driver can carry. */
export function inCalls<Item>(items: Item[], charactersOf: (item: Item) => number = () => 0): Item[][] {
  const calls: Item[][] = [];
  let characters = Infinity;
  for (const item of items) {
    characters += charactersOf(item);
    if (characters > MAX_CHARACTERS || calls.at(-1)!.length === MAX_ROWS) {
      calls.push([]);
      characters = charactersOf(item);
    }
    calls.at(-1)!.push(item);
  }
  return calls;
}
