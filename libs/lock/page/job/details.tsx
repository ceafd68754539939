import { useState } from 'preact/hooks';
import { type Answer, read } from '../api.js';
import { Section, Tick } from '../parts/basics.js';
import type { Details as JobDetails, Job } from '../types.js';

const Json = ({ value }: { value: unknown }) => <pre>{JSON.stringify(value, null, 2)}</pre>;

/** They may hold secrets, so they are not even fetched until they are asked for. */
export function Details({ job }: { job: Job }) {
  const [answer, setAnswer] = useState<Answer<JobDetails>>();
  const toggle = async () =>
    setAnswer(answer ? undefined : await read<JobDetails>('details', { job: job.key }));
  const details = answer?.data;
  return (
    <Section
      id="details"
      title="Checkpoints and data"
      tools={<button onClick={() => void toggle()}>{answer ? 'Hide' : 'Reveal'}</button>}
    >
      {!answer && <p class="soft">They may hold secrets, so they are hidden.</p>}
      {answer?.error && <p class="bad">{answer.error}</p>}
      {details?.data !== undefined && <Json value={details.data} />}
      {details?.checkpoints.length === 0 && <p class="soft">It has no checkpoint.</p>}
      {details?.checkpoints.map(({ scheduledAt, attempt, state }) => (
        <>
          <p class="line">
            Attempt {attempt} at <Tick at={scheduledAt} zone={job.zone} />
          </p>
          <Json value={state} />
        </>
      ))}
    </Section>
  );
}
