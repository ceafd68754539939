import { useContext, useState } from 'preact/hooks';
import { durationText, timeText } from '../../src/ops/time-text.js';
import { PageContext } from '../context.js';
import { addressOf, Badge, Select, Section, Time } from '../parts/basics.js';
import type { Entry, Job } from '../types.js';

const WINDOWS = {
  60000: 'minute',
  600000: '10 minutes',
  3600000: 'hour',
  86400000: 'day',
  604800000: 'week',
};
const NOT_RUN = 'not run';

type Bar = { job: Job; entry: Entry; from: number; to: number };

const startOf = (entry: Entry) => Date.parse(entry.startedAt ?? entry.scheduledAt);

function barsOf(job: Job, now: number): Bar[] {
  const entries = job.history!.filter(({ outcome }) => outcome !== 'rescheduled').toReversed();
  return entries.map((entry) => {
    const end = entry.endedAt ?? entry.until;
    return { job, entry, from: startOf(entry), to: end ? Date.parse(end) : now };
  });
}

/** The time before which its runs are not known, if there were any. */
const unknownBefore = (job: Job) => (job.hasOlderHistory ? startOf(job.history!.at(-1)!) : -Infinity);

function describe({ job, entry, from, to }: Bar): string {
  const run = entry.startedAt
    ? ` on ${entry.instance}, attempt ${entry.attempt}, ${durationText(to - from)}`
    : '';
  return `${job.key}, tick ${timeText(entry.scheduledAt)}: ${entry.outcome}${run}${entry.error ? `: ${entry.error}` : ''}`;
}

export function Timeline({ jobs }: { jobs: Job[] }) {
  const { now } = useContext(PageContext);
  const [by, setBy] = useState('job');
  const [length, setLength] = useState(() => fittingWindow(jobs, now));
  const [pointed, point] = useState('');
  const percent = (time: number) => Math.min(100, Math.max(0, 100 - ((now - time) / Number(length)) * 100));

  const bars = jobs.flatMap((job) => barsOf(job, now)).filter(({ to }) => to >= now - Number(length));
  const laneOf = ({ job, entry }: Bar) =>
    by === 'job' ? job.key : (entry.startedAt && entry.instance) || NOT_RUN;
  const lanes =
    by === 'job'
      ? jobs.map((job) => ({ name: job.key, unknown: unknownBefore(job) }))
      : [...new Set(bars.map(laneOf))]
          .sort()
          .map((name) => ({ name, unknown: Math.max(...jobs.map(unknownBefore)) }));

  const tools = (
    <>
      <Select label="By" value={by} options={{ job: 'job', instance: 'instance' }} onChange={setBy} />
      <Select label="Last" value={length} options={WINDOWS} onChange={setLength} />
    </>
  );
  return (
    <Section id="timeline" title="Recent runs" tools={tools}>
      <div class="timeline" aria-hidden="true">
        {lanes.map(({ name, unknown }) => (
          <div key={name} class="row">
            <span class="name">{name}</span>
            <div class="lane">
              {percent(unknown) > 0 && (
                <span class="unknown-part" style={{ width: `${percent(unknown)}%` }}>
                  {by === 'job' ? 'older runs are not shown' : 'some older runs are not shown'}
                </span>
              )}
              {bars
                .filter((bar) => laneOf(bar) === name)
                .map((bar) => (
                  <a
                    class={`bar ${bar.entry.outcome}`}
                    href={addressOf(bar.job.key)}
                    tabIndex={-1}
                    title={describe(bar)}
                    onPointerEnter={() => point(describe(bar))}
                    style={{
                      left: `min(${percent(bar.from)}%, 100% - 5px)`,
                      width: `${percent(bar.to) - percent(bar.from)}%`,
                    }}
                  >
                    <span>{by === 'job' ? (bar.entry.instance ?? bar.entry.outcome) : bar.job.key}</span>
                  </a>
                ))}
            </div>
          </div>
        ))}
        <div class="row">
          <span />
          <small class="axis">
            <Time at={now - Number(length)} /> <Time at={now} />
          </small>
        </div>
      </div>
      <p class="legend">
        {[...new Set(bars.map(({ entry }) => entry.outcome))].sort().map((word) => (
          <Badge word={word} />
        ))}
        <small>{pointed || "Point at a bar to see what it is. A job's page has the same as a table."}</small>
      </p>
    </Section>
  );
}

/** The shortest that shows a few runs of most jobs. */
function fittingWindow(jobs: Job[], now: number): string {
  const ages = jobs
    .flatMap(({ history = [] }) => history.slice(0, 3).slice(-1))
    .map((entry) => now - startOf(entry));
  const typical = ages.sort((a, b) => a - b)[Math.floor(ages.length / 2)] ?? 0;
  return Object.keys(WINDOWS).find((length) => Number(length) >= typical) ?? Object.keys(WINDOWS).at(-1)!;
}
