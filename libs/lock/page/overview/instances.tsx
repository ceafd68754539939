import { JobLink, Section, Time } from '../parts/basics.js';
import { Table } from '../parts/table.js';
import type { Overview } from '../types.js';

export function Instances({ overview: { instances, noteworthy } }: { overview: Overview }) {
  function disagreements({ instance }: Overview['instances'][number]) {
    const lines = noteworthy.flatMap((job) =>
      job.disagreeing
        .filter((other) => other.instance === instance)
        .map(({ words }) => (
          <p class="warn">
            Its code has another schedule for <JobLink jobKey={job.key} />: {words}. It follows the fleet's:{' '}
            {job.words}.
          </p>
        )),
    );
    return lines.length > 0 && lines;
  }
  return (
    <Section id="instances" title={`Instances (${instances.length})`}>
      <Table
        rows={instances}
        keyOf={({ instance, bootedAt }) => instance + bootedAt}
        empty="No instance is alive. One of version 0.1.0 would not show here."
        below={disagreements}
        columns={{
          Instance: ({ instance }) => <b class="key">{instance}</b>,
          App: ({ app, environment }) => (environment ? `${app} (${environment})` : app),
          Booted: ({ bootedAt }) => <Time at={bootedAt} />,
          "Clock, against the store's": ({ clock }) => (
            <span class={clock === 'in step' ? '' : 'warn'}>{clock}</span>
          ),
          Runs: ({ jobCount, handlers }) =>
            [`${jobCount.toLocaleString()} ${jobCount === 1 ? 'job' : 'jobs'}`, ...handlers].join(', '),
        }}
      />
    </Section>
  );
}
