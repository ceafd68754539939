import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import { timeText } from '../../src/ops/time-text.js';
import { call, type Query } from '../api.js';
import { PageContext } from '../context.js';
import type { ActionResult, Job } from '../types.js';

/** The second click of a double click would hit the button that has taken the first one's place. */
const DEAF_FOR = 700;
const SHOWN_FOR = { good: 6000, warn: 30_000, bad: 30_000, soft: 60_000 };

export interface Choice {
  label: string;
  route: string;
  query?: Query;
  /** Asked first. */
  question?: string;
  isPrimary?: boolean;
}

/** Buttons for one job, and beside them what came of the last. */
export function Actions({ jobKey, choices }: { jobKey: string; choices: (Choice | false | undefined)[] }) {
  const { readOnly, refresh } = useContext(PageContext);
  const [result, setResult] = useState<{ tone: keyof typeof SHOWN_FOR; text: string }>();
  const deafUntil = useRef(0);
  useEffect(() => {
    const timer = result && setTimeout(() => setResult(undefined), SHOWN_FOR[result.tone]);
    return () => clearTimeout(timer);
  }, [result]);
  if (readOnly) return null;

  async function choose({ route, query, question }: Choice) {
    if (performance.now() < deafUntil.current || (question && !confirm(question))) return;
    deafUntil.current = Infinity;
    setResult({ tone: 'soft', text: 'Asking…' });
    const { header, data, error, status } = await call<ActionResult>('POST', route, {
      job: jobKey,
      ...query,
    });
    const mayHaveArrived = !header && (status === 0 || status >= 500);
    if (data) setResult({ tone: data.problem ? 'warn' : 'good', text: `The job ${data.text}.` });
    else setResult({ tone: 'bad', text: mayHaveArrived ? `The result is unknown. ${error}.` : `${error}.` });
    deafUntil.current = performance.now() + DEAF_FOR;
    refresh();
  }

  return (
    <div class="actions">
      {choices.map(
        (choice) =>
          choice && (
            <button
              type="button"
              class={choice.isPrimary ? 'primary' : ''}
              aria-label={`${choice.label}: ${jobKey}`}
              onClick={() => void choose(choice)}
            >
              {choice.label}
            </button>
          ),
      )}
      <p role="status" class={`result ${result?.tone ?? ''}`}>
        {result?.text}
      </p>
    </div>
  );
}

export const runAgain = (job: Pick<Job, 'key' | 'zone'>, tick: string): Choice => ({
  label: 'Run again',
  route: 'rerun',
  query: { tick },
  question: `Run tick ${timeText(tick, job.zone)} of ${job.key} again? It is the same tick, so commitOnce refuses what it has committed.`,
});

export function choicesFor({ key, paused, holder, waiting, error }: Job): (Choice | false)[] {
  if (error) return [];
  const stop = `Stop the current run of ${key}${waiting.length > 0 ? ', and drop those that wait' : ''}?`;
  return [
    paused ? { label: 'Resume', route: 'resume' } : { label: 'Pause', route: 'pause' },
    {
      label: 'Trigger',
      route: 'trigger',
      question: `Run ${key} now, as a new tick? commitOnce lets a new tick commit again. To recover a tick that failed, use Run again instead.`,
    },
    waiting.length > 0 && { label: 'Cancel waiting', route: 'cancel', query: { waitingOnly: 'true' } },
    holder !== undefined && { label: 'Cancel', route: 'cancel', question: stop },
  ];
}
