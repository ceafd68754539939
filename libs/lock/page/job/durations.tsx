import { durationText, timeText } from '../../src/ops/time-text.js';
import { Section, Time } from '../parts/basics.js';
import type { Entry } from '../types.js';

const MAX_RUNS = 100;

export const durationOf = ({ startedAt, endedAt }: Entry): number | undefined =>
  startedAt && endedAt ? Date.parse(endedAt) - Date.parse(startedAt) : undefined;

/** A column for each run that has ended, oldest first. */
export function Durations({ entries }: { entries: Entry[] }) {
  const runs = entries
    .filter((entry) => durationOf(entry) !== undefined)
    .slice(0, MAX_RUNS)
    .toReversed();
  if (runs.length < 2) return null;
  const sorted = runs.map((run) => durationOf(run)!).sort((a, b) => a - b);
  const [median, longest] = [sorted[Math.floor(sorted.length / 2)], sorted.at(-1)!];
  const summary = `${runs.length} runs: median ${durationText(median)}, longest ${durationText(longest)}`;
  return (
    <Section id="durations" title="Durations" tools={<small>{summary}</small>}>
      <div class="plot" role="img" aria-label={summary}>
        <small class="scale">{durationText(longest)}</small>
        {runs.map((run) => (
          <span
            class={`column ${run.outcome}`}
            style={{ height: `${(100 * durationOf(run)!) / Math.max(longest, 1)}%` }}
            title={`${timeText(run.startedAt!)}: ${run.outcome} after ${durationText(durationOf(run)!)}`}
          />
        ))}
      </div>
      <small class="axis">
        <Time at={runs[0].startedAt!} /> <Time at={runs.at(-1)!.startedAt!} />
      </small>
    </Section>
  );
}
