import { durationText, lastTickOf } from '../../src/ops/time-text.js';
import { Actions, runAgain } from '../parts/actions.js';
import { Badge, Select, Section, Tick, Time } from '../parts/basics.js';
import { Table } from '../parts/table.js';
import type { JobPageData } from '../types.js';
import { durationOf } from './durations.js';

type Filters = { failed: string; since: string };

const OUTCOMES = { false: 'everything', true: 'what went wrong' };
const PERIODS = {
  '': 'all that is kept',
  '1h': 'the last hour',
  '24h': 'the last 24 hours',
  '7d': 'the last week',
};
const NO_RERUN = ['running', 'rescheduled'];

interface Props {
  data: JobPageData;
  filters: Filters;
  onFilter(this: void, filters: Filters): void;
}

export function History({ data: { job, entries }, filters, onFilter }: Props) {
  const tools = (
    <>
      <Select
        label="Show"
        value={filters.failed}
        options={OUTCOMES}
        onChange={(failed) => onFilter({ ...filters, failed })}
      />
      <Select
        label="From"
        value={filters.since}
        options={PERIODS}
        onChange={(since) => onFilter({ ...filters, since })}
      />
    </>
  );
  return (
    <Section id="history" title="History" tools={tools}>
      <Table
        rows={entries}
        keyOf={({ scheduledAt, startedAt, outcome }) => `${scheduledAt} ${startedAt ?? outcome}`}
        empty={
          filters.failed === 'true' || filters.since
            ? 'Nothing matches the filters.'
            : 'It has had no tick yet.'
        }
        below={({ error, words }) => (error ? <pre>{error}</pre> : words && `From then on: ${words}`)}
        columns={{
          Tick: ({ scheduledAt, until }) => <Tick at={scheduledAt} until={until} zone={job.zone} />,
          Outcome: ({ outcome }) => <Badge word={outcome} />,
          Attempt: ({ attempt, instance, manual, guarded }) =>
            attempt && `${attempt} on ${instance}${manual ? ', by hand' : ''}${guarded ? '' : ', unguarded'}`,
          Started: ({ startedAt }) => startedAt && <Time at={startedAt} />,
          Took: (entry) => entry.startedAt && entry.endedAt && durationText(durationOf(entry)!),
          Actions: (entry) =>
            !NO_RERUN.includes(entry.outcome) && (
              <Actions jobKey={job.key} choices={[runAgain(job, lastTickOf(entry))]} />
            ),
        }}
      />
    </Section>
  );
}
