import { useState } from 'preact/hooks';
import { Frame } from '../parts/frame.js';
import type { Overview } from '../types.js';
import { useLive } from '../use-live.js';
import { Instances } from './instances.js';
import { Jobs } from './jobs.js';
import { Locks } from './locks.js';
import { Problems } from './problems.js';
import { Timeline } from './timeline.js';

export function OverviewPage() {
  const [{ filter, page }, select] = useState({ filter: '', page: 0 });
  const [lockFilter, setLockFilter] = useState('');
  const live = useLive<Overview>('overview', { filter, lockFilter, page: String(page) });
  const { data } = live;
  return (
    <Frame title="Jobs and locks" live={live}>
      {data && (
        <>
          <Problems overview={data} />
          <Timeline jobs={data.jobs} />
          <Jobs overview={data} filter={filter} onSelect={select} />
          <Instances overview={data} />
          <Locks overview={data} filter={lockFilter} onFilter={setLockFilter} />
        </>
      )}
    </Frame>
  );
}
