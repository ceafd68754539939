import { useContext, useState } from 'preact/hooks';
import { PageContext } from '../context.js';
import { Frame } from '../parts/frame.js';
import type { Job, JobPageData } from '../types.js';
import { useLive } from '../use-live.js';
import { Details } from './details.js';
import { Durations } from './durations.js';
import { History } from './history.js';
import { Reschedule } from './reschedule.js';
import { Summary } from './summary.js';

export function JobPage({ jobKey }: { jobKey: string }) {
  const [filters, setFilters] = useState({ failed: 'false', since: '' });
  const live = useLive<JobPageData>('job', { job: jobKey, ...filters });
  const { data } = live;
  return (
    <Frame title={jobKey} live={live} trail={<a href={location.pathname}>All jobs</a>}>
      {data && (
        <>
          <Summary job={data.job} nextTicks={data.nextTicks} />
          <Durations entries={data.entries} />
          <History data={data} filters={filters} onFilter={setFilters} />
          <ForOperators job={data.job} />
        </>
      )}
    </Frame>
  );
}

function ForOperators({ job }: { job: Job }) {
  if (useContext(PageContext).readOnly || job.error) return null;
  return (
    <>
      <Reschedule job={job} />
      <Details job={job} />
    </>
  );
}
