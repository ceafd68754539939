import type { ComponentChildren } from 'preact';
import { useEffect } from 'preact/hooks';
import { durationText } from '../../src/ops/time-text.js';
import { PageContext } from '../context.js';
import { useAnchor } from '../use-anchor.js';
import type { Live } from '../use-live.js';
import { SignIn } from './sign-in.js';

interface Props {
  title: string;
  live: Live<unknown>;
  /** Stands before the title. */
  trail?: ComponentChildren;
  children: ComponentChildren;
}

/** The header, which says whether the rest can be trusted. */
export function Frame({ title, live, trail, children }: Props) {
  const { data, header, failure, age, isStale, now, refresh } = live;
  const content = useAnchor();
  useEffect(() => void (document.title = title), [title]);
  if (failure?.isRefusal && failure.status === 401) return <SignIn onEntered={refresh} />;

  const isAnswering = failure ? failure.header !== undefined : !isStale;
  const storeState = failure?.status === 503 && header?.state === 'up' ? 'down' : header?.state;
  const state = isAnswering ? storeState : 'unknown';
  const trouble =
    failure?.error ?? (isStale ? 'The instance that serves this page has not answered' : header?.error);
  return (
    <PageContext value={{ now, readOnly: header?.readOnly ?? true, refresh }}>
      <header>
        <div>
          {trail}
          <h1>{title}</h1>
        </div>
        {header && (
          <p id="store">
            {header.store} <span class={`badge ${state}`}>{state}</span> prefix <b>{header.prefix}</b>
            {header.readOnly && <span class="badge">read-only</span>}
          </p>
        )}
        <div role="alert" class="banner" hidden={!trouble}>
          {trouble}
        </div>
        {isStale && data !== undefined && <p class="age">What you see is {durationText(age)} old.</p>}
      </header>
      <main ref={content} class={isStale ? 'stale' : ''}>
        {data === undefined ? !trouble && <p>Loading…</p> : children}
      </main>
    </PageContext>
  );
}
