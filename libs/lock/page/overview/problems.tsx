import { durationText, lastTickOf } from '../../src/ops/time-text.js';
import { Actions, runAgain } from '../parts/actions.js';
import { Badge, JobLink, Section, Tick } from '../parts/basics.js';
import { HeldNote } from '../parts/table.js';
import type { Entry, Job, Overview } from '../types.js';
import { useStill } from '../use-still.js';

/** A survey that is older than this says so. */
const RECENT = 5000;

/** `entry` is the tick that went wrong last, and `earlier` counts the job's others. */
type Problem = { job: Job; entry?: Entry; earlier: number };

function problemsIn({ noteworthy, failures }: Overview): Problem[] {
  const problems = noteworthy.map((job) => {
    const failure = failures.find(({ key }) => key === job.key);
    return { job, entry: failure ?? job.failure, earlier: failure?.earlier ?? 0 };
  });
  return problems.filter(({ job, entry }) => job.problem ?? entry);
}

/** The first thing on the screen. */
export function Problems({ overview }: { overview: Overview }) {
  const { survey, total } = overview;
  const { ref, items, hasNews } = useStill<Problem, HTMLUListElement>(
    problemsIn(overview),
    ({ job }) => job.key,
  );
  const unlisted = (survey?.troubled ?? 0) - items.length;
  const checked = survey && survey.age > RECENT && (
    <small>All jobs were checked {durationText(survey.age)} ago.</small>
  );

  if (items.length === 0) {
    return (
      <Section
        id="problems"
        title={!survey ? 'Checking every job…' : total === 0 ? 'No jobs' : 'Nothing is wrong'}
        tools={checked}
      >
        {survey && (
          <p class="soft">
            {total === 0
              ? 'No job has run under this prefix. If there should be some, check LOCK_PREFIX and LOCK_URL.'
              : 'No job is overdue, and no tick of the last 24 hours is left that went wrong.'}
          </p>
        )}
      </Section>
    );
  }
  return (
    <Section id="problems" title="What is wrong" tools={checked}>
      <ul ref={ref} class="problems">
        {items.map((problem) => (
          <ProblemItem key={problem.job.key} {...problem} />
        ))}
      </ul>
      {unlisted > 0 && (
        <p>
          {unlisted.toLocaleString()} more jobs need attention. <code>exclusive-cron history --failed</code>{' '}
          and the list below have them.
        </p>
      )}
      {hasNews && <HeldNote />}
    </Section>
  );
}

function ProblemItem({ job, entry, earlier }: Problem) {
  return (
    <li>
      <div class="stack">
        <span>
          <JobLink jobKey={job.key} /> {job.state !== 'idle' && <Badge word={job.state} />} {job.problem}
        </span>
        {job.owed && (
          <span class="line">
            <Badge word="owed" /> <Tick at={job.owed.scheduledAt} until={job.owed.until} zone={job.zone} />
          </span>
        )}
        {entry && (
          <span class="line">
            <Badge word={entry.outcome} /> <Tick at={entry.scheduledAt} until={entry.until} zone={job.zone} />
            <span class="soft">
              {entry.instance && `on ${entry.instance}`}
              {earlier > 0 && ` (and ${earlier} more)`}
              {!job.failure && ' (a run has succeeded since)'}
            </span>
          </span>
        )}
        {entry?.error && <pre>{entry.error}</pre>}
      </div>
      {entry && (
        <Actions jobKey={job.key} choices={[{ ...runAgain(job, lastTickOf(entry)), isPrimary: true }]} />
      )}
    </li>
  );
}
