import { printable } from '../../util/text.js';

type Cell = string | number | Date | undefined;

const text = (cell: Cell) =>
  cell instanceof Date ? cell.toISOString().replace('.000Z', 'Z') : printable(String(cell ?? '-'));

/** Columns under the rows' own field names. One that is empty throughout is left out. */
export function table(rows: Record<string, Cell>[], whenEmpty: string): string {
  if (!rows.length) return whenEmpty;
  const names = Object.keys(rows[0]).filter((name) => rows.some((row) => row[name] !== undefined));
  const lines = [
    names.map((name) => name.toUpperCase()),
    ...rows.map((row) => names.map((name) => text(row[name]))),
  ];
  // One very long key or error must not widen every row.
  const widths = lines[0].map((_, column) =>
    lines.reduce((widest, line) => Math.min(Math.max(widest, line[column].length), 60), 0),
  );
  return lines
    .map((line) =>
      line
        .map((cell, column) => cell.padEnd(widths[column]))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}
