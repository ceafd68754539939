import { Actions, choicesFor } from '../parts/actions.js';
import { Badge, Section, Tick, Time } from '../parts/basics.js';
import { JobState } from '../parts/job-state.js';
import type { Job } from '../types.js';

export function Summary({ job, nextTicks }: { job: Job; nextTicks: number[] }) {
  const { zone, owed, waiting } = job;
  return (
    <Section id="summary" title="Now" tools={<Actions jobKey={job.key} choices={choicesFor(job)} />}>
      {job.problem && <p class="banner">{job.problem}</p>}
      <dl>
        <dt>State</dt>
        <dd>
          <JobState job={job} />
        </dd>
        {owed && <dt>Owed</dt>}
        {owed && (
          <dd>
            <Tick at={owed.scheduledAt} until={owed.until} zone={zone} />
          </dd>
        )}
        {waiting.length > 0 && <dt>Waiting</dt>}
        {waiting.map(({ reason, scheduledAt, attempt, notBefore, why }) => (
          <dd class="line">
            <Badge word={reason} /> {scheduledAt && <Tick at={scheduledAt} zone={zone} />}
            <span>
              attempt {attempt}, {why ? `because ${why}` : 'about to start'} {notBefore && 'until'}{' '}
              {notBefore && <Time at={notBefore} />}
            </span>
          </dd>
        ))}
        <dt>Schedule</dt>
        <dd>
          {job.words} {job.rescheduled && <Badge word="rescheduled" />}{' '}
          {job.handler && `for the handler ${job.handler}`}
        </dd>
        {job.disagreeing.map(({ instance, words }) => (
          <dd class="warn">
            {instance} has another in its code: {words}
          </dd>
        ))}
        <dt>Instances</dt>
        <dd>{job.instances.join(', ') || 'No live instance has it.'}</dd>
        <dt>{job.paused ? 'Next ticks, if resumed' : 'Next ticks'}</dt>
        <dd>
          <TickList ticks={nextTicks} zone={zone} />
        </dd>
      </dl>
    </Section>
  );
}

export function TickList({ ticks, zone }: { ticks: number[]; zone?: string }) {
  if (ticks.length === 0) return <>None.</>;
  return (
    <ol class="ticks">
      {ticks.map((tick) => (
        <li>
          <Tick at={tick} zone={zone} />
        </li>
      ))}
    </ol>
  );
}
