import type { ComponentChildren } from 'preact';
import { useStill } from '../use-still.js';

interface Props<Row> {
  rows: Row[];
  keyOf(this: void, row: Row): string;
  /** By heading. On a narrow screen each row becomes a card, with these as labels. */
  columns: Record<string, (row: Row) => ComponentChildren>;
  /** Stands under a row, at full width. */
  below?(this: void, row: Row): ComponentChildren;
  empty: string;
  /** See `useStill`. */
  version?: string;
}

export function Table<Row>({ rows, keyOf, columns, below, empty, version }: Props<Row>) {
  const { ref, items, hasNews } = useStill<Row, HTMLTableElement>(rows, keyOf, version);
  const cells = Object.entries(columns);
  if (items.length === 0) return <p class="soft">{empty}</p>;
  return (
    <>
      <table ref={ref}>
        <thead>
          <tr>
            {cells.map(([heading]) => (
              <th scope="col">{heading}</th>
            ))}
          </tr>
        </thead>
        {items.map((row) => {
          const more = below?.(row);
          return (
            <tbody key={keyOf(row)}>
              <tr>
                {cells.map(([heading, cell]) => (
                  <td data-label={heading}>{cell(row)}</td>
                ))}
              </tr>
              {more && (
                <tr class="below">
                  <td colSpan={cells.length}>{more}</td>
                </tr>
              )}
            </tbody>
          );
        })}
      </table>
      {hasNews && <HeldNote />}
    </>
  );
}

export const HeldNote = () => (
  <p class="soft">The list has changed. It holds still until you move away from it.</p>
);
