import { lastTickOf } from '../../src/ops/time-text.js';
import { Actions, choicesFor } from '../parts/actions.js';
import { Badge, Field, JobLink, Section, Tick } from '../parts/basics.js';
import { JobState } from '../parts/job-state.js';
import { Table } from '../parts/table.js';
import type { Job, Overview } from '../types.js';

interface Props {
  overview: Overview;
  filter: string;
  onSelect(this: void, selection: { filter: string; page: number }): void;
}

function LastOutcome({ job }: { job: Job }) {
  const last = job.failure ?? job.last;
  if (!last) return null;
  return (
    <span class="stack">
      <span>
        <Badge word={last.outcome} /> {last.instance && `on ${last.instance}`}
      </span>
      <Tick at={lastTickOf(last)} zone={job.zone} />
    </span>
  );
}

export function Jobs({ overview, filter, onSelect }: Props) {
  const { jobs, total, found, page, pages } = overview;
  const count =
    total === undefined
      ? 'listing…'
      : `${found < total ? `${found.toLocaleString()} of ` : ''}${total.toLocaleString()}`;
  const turnTo = (to: number) => () => onSelect({ filter, page: Math.min(Math.max(to, 0), pages - 1) });
  return (
    <Section
      id="jobs"
      title={`Jobs (${count})`}
      tools={
        <Field label="Filter jobs" value={filter} onChange={(text) => onSelect({ filter: text, page: 0 })} />
      }
    >
      <Table
        rows={jobs}
        keyOf={({ key }) => key}
        version={`${page} ${overview.filter}`}
        empty={
          total === undefined
            ? 'Listing the jobs…'
            : total > 0
              ? 'No job matches the filter.'
              : 'There are no jobs.'
        }
        columns={{
          Job: (job) => (
            <span class="stack">
              <JobLink jobKey={job.key} />
              <small>{job.words}</small>
            </span>
          ),
          State: (job) => <JobState job={job} />,
          'Last outcome': (job) => <LastOutcome job={job} />,
          'Next tick': (job) => !job.paused && job.nextTick && <Tick at={job.nextTick} zone={job.zone} />,
          Actions: (job) => <Actions jobKey={job.key} choices={choicesFor(job)} />,
        }}
      />
      {pages > 1 && (
        <nav class="pager" aria-label="Pages of jobs">
          <button aria-disabled={page === 0} onClick={turnTo(page - 1)}>
            Previous
          </button>
          Page {page + 1} of {pages.toLocaleString()}
          <button aria-disabled={page === pages - 1} onClick={turnTo(page + 1)}>
            Next
          </button>
        </nav>
      )}
    </Section>
  );
}
