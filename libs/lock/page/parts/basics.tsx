import type { ComponentChildren } from 'preact';
import { useId } from 'preact/hooks';
import { timeText } from '../../src/ops/time-text.js';

export const Badge = ({ word }: { word: string }) => <span class={`badge ${word}`}>{word}</span>;

export const addressOf = (key: string) => `?${new URLSearchParams({ job: key }).toString()}`;

export const JobLink = ({ jobKey }: { jobKey: string }) => (
  <a class="key" href={addressOf(jobKey)}>
    {jobKey}
  </a>
);

export const Time = ({ at }: { at: string | number }) => (
  <time dateTime={new Date(at).toISOString()}>{timeText(at)}</time>
);

const clockFace = (at: string | number, zone?: string) => timeText(at, zone).replace(/ \S+$/, '');

/** A tick or a range of them in the reader's zone, and in the job's if that reads differently. */
export function Tick({ at, until, zone }: { at: string | number; until?: string; zone?: string }) {
  const isRange = until !== undefined && until !== at;
  return (
    <span class="tick">
      <span>
        <Time at={at} /> {isRange && 'to'} {isRange && <Time at={until} />}
      </span>
      {zone && clockFace(at, zone) !== clockFace(at) && (
        <small>
          {timeText(at, zone)} {isRange && `to ${timeText(until, zone)}`}{' '}
          {!zone.startsWith('UTC') && `(${zone})`}
        </small>
      )}
    </span>
  );
}

export function Progress({ done, total }: { done: number; total?: number }) {
  return (
    <span class="progress">
      {total !== undefined && <progress aria-label="Progress" value={done} max={total} />}
      {done.toLocaleString()} of {total?.toLocaleString() ?? '?'}
    </span>
  );
}

export function Section(props: {
  title: string;
  tools?: ComponentChildren;
  children: ComponentChildren;
  id?: string;
}) {
  const heading = useId();
  return (
    <section id={props.id} aria-labelledby={heading}>
      <div class="heading">
        <h2 id={heading}>{props.title}</h2>
        <div class="tools">{props.tools}</div>
      </div>
      {props.children}
    </section>
  );
}

export function Select(props: {
  label: string;
  value: string;
  options: Record<string, string>;
  onChange(value: string): void;
}) {
  return (
    <label>
      {props.label}{' '}
      <select value={props.value} onChange={(event) => props.onChange(event.currentTarget.value)}>
        {Object.entries(props.options).map(([value, text]) => (
          <option value={value}>{text}</option>
        ))}
      </select>
    </label>
  );
}

export function Field(props: { label: string; value: string; hint?: string; onChange(value: string): void }) {
  return (
    <label>
      {props.label}{' '}
      <input
        value={props.value}
        placeholder={props.hint}
        spellcheck={false}
        autocapitalize="off"
        onInput={(event) => props.onChange(event.currentTarget.value)}
      />
    </label>
  );
}
