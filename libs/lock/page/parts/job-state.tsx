import type { Job } from '../types.js';
import { Badge, Progress } from './basics.js';

export function JobState({ job: { state, holder, progress, waiting } }: { job: Job }) {
  const [next] = waiting;
  return (
    <span class="stack">
      <span>
        <Badge word={state} /> {holder && `${state === 'running' ? '' : 'running '}on ${holder}`}
      </span>
      {progress && <Progress {...progress} />}
      {next && (
        <small>
          {waiting.length} waiting{next.why && `: ${next.why}`}
        </small>
      )}
    </span>
  );
}
