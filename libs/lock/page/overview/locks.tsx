import { useContext } from 'preact/hooks';
import { durationText } from '../../src/ops/time-text.js';
import { PageContext } from '../context.js';
import { Field, Section, Time } from '../parts/basics.js';
import { Table } from '../parts/table.js';
import type { Overview } from '../types.js';

interface Props {
  overview: Overview;
  filter: string;
  onFilter(this: void, filter: string): void;
}

export function Locks({ overview: { locks, lockCount }, filter, onFilter }: Props) {
  const { now } = useContext(PageContext);
  const count =
    lockCount === undefined
      ? 'listing…'
      : `${lockCount > locks.length ? `the oldest ${locks.length} of ` : ''}${lockCount.toLocaleString()}`;
  return (
    <Section
      id="locks"
      title={`Held locks (${count})`}
      tools={<Field label="Filter locks" value={filter} onChange={onFilter} />}
    >
      <Table
        rows={locks.map((lock, index) => ({ ...lock, index }))}
        keyOf={({ index }) => String(index)}
        empty={filter ? 'No held lock matches the filter.' : 'No locks are held.'}
        columns={{
          Key: ({ key }) => <b class="key">{key}</b>,
          Holder: ({ holder }) => holder,
          'Held for': ({ since }) => (since ? durationText(now - Date.parse(since)) : 'unknown'),
          Since: ({ since }) => since && <Time at={since} />,
          'Expires unless renewed': ({ expiresIn }) => `in ${durationText(expiresIn)}`,
        }}
      />
    </Section>
  );
}
