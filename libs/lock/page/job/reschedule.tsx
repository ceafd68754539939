import { useEffect, useState } from 'preact/hooks';
import { type Answer, type Query, read } from '../api.js';
import { Actions } from '../parts/actions.js';
import { Select, Field, Section } from '../parts/basics.js';
import type { Job, Preview } from '../types.js';
import { TickList } from './summary.js';

const TYPING_PAUSE = 200;

/** A schedule can be saved only once its ticks are on the screen. */
export function Reschedule({ job }: { job: Job }) {
  const [kind, setKind] = useState('every' in job.schedule ? 'every' : 'cron');
  const [text, setText] = useState('');
  const [timeZone, setTimeZone] = useState(job.zone ?? 'UTC');
  const query: Query = kind === 'cron' ? { cron: text, timeZone } : { every: text };
  const asked = JSON.stringify(query);
  const [latest, setLatest] = useState<Answer<Preview> & { asked: string }>();
  const { data: preview, error } = latest?.asked === asked ? latest : ({} as Partial<Answer<Preview>>);

  useEffect(() => {
    if (!text.trim()) return undefined;
    let isCurrent = true;
    const ask = async () => {
      const answer = await read<Preview>('preview', { job: job.key, ...query });
      if (isCurrent) setLatest({ ...answer, asked });
    };
    const timer = setTimeout(() => void ask(), TYPING_PAUSE);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [asked]);

  const hint = 'cron' in job.schedule ? job.schedule.cron : '0 2 * * *';
  return (
    <Section id="reschedule" title="Change the schedule">
      <div class="tools">
        <Select
          label="Kind"
          value={kind}
          options={{ cron: 'cron expression', every: 'interval' }}
          onChange={setKind}
        />
        <Field
          label={kind === 'cron' ? 'Expression' : 'Every'}
          value={text}
          hint={kind === 'cron' ? hint : '15m'}
          onChange={setText}
        />
        {kind === 'cron' && <Field label="Time zone" value={timeZone} onChange={setTimeZone} />}
      </div>
      <div aria-live="polite">
        {error && <p class="bad">{error}</p>}
        {preview && <p>{preview.words}. Its next ticks would be:</p>}
        {preview && <TickList ticks={preview.ticks} zone={preview.zone} />}
      </div>
      <Actions
        jobKey={job.key}
        choices={[
          preview && { label: 'Save for the whole fleet', route: 'reschedule', query, isPrimary: true },
          job.rescheduled && {
            label: 'Back to its own schedule',
            route: 'reschedule',
            query: { reset: 'true' },
          },
        ]}
      />
    </Section>
  );
}
