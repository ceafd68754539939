import { expect, test } from '@jest/globals';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TelemetryModule } from 'nestjs-exclusive-cron/telemetry';
import {
  ensureProgram,
  freePort,
  launch,
  RedisServer,
  scratchFolder,
} from '../../libs/dev-servers/src/index.js';
import { boot, later } from '../support/fixtures.js';
import { sleep, until } from '../support/until.js';

/** What Prometheus does to the name of a metric in seconds that arrives by OTLP. */
const AS_BY_OTLP = [
  {
    source_labels: ['__name__'],
    regex: '(.*_next_tick)',
    target_label: '__name__',
    replacement: '${1}_seconds',
  },
];

test.each([
  ['as scraped', []],
  ['as by OTLP', AS_BY_OTLP],
])(
  'with names %s, a real Prometheus fires the documented rules, also when nothing runs, and ends them',
  async (_, renames) => {
    metrics.disable();
    const program = ensureProgram('prometheus');
    const [redis, appPort, port] = [later(await RedisServer.start()), await freePort(), await freePort()];
    const provider = new MeterProvider({
      readers: [new PrometheusExporter({ host: '127.0.0.1', port: appPort })],
    });
    metrics.setGlobalMeterProvider(provider);
    const { jobs, locks } = await boot({ url: redis.url }, { imports: [TelemetryModule] });
    await jobs.register({ key: 'report', ttl: '5s', every: '1s', handler() {} });

    const folder = scratchFolder();
    // The same rules, without their patience.
    writeFileSync(
      join(folder.path, 'alerts.yml'),
      readFileSync('docs/alerts.yml', 'utf8')
        .replace(/for: \w+/g, 'for: 0s')
        .replace('> 120', '> 2'),
    );
    const config = {
      global: { scrape_interval: '500ms', evaluation_interval: '500ms' },
      rule_files: ['alerts.yml'],
      scrape_configs: [
        {
          job_name: 'app',
          metric_relabel_configs: renames,
          static_configs: [{ targets: [`127.0.0.1:${appPort}`] }],
        },
      ],
    };
    writeFileSync(join(folder.path, 'prometheus.yml'), JSON.stringify(config));
    const prometheus = launch(
      program,
      ['--config.file=prometheus.yml', '--storage.tsdb.path=data', `--web.listen-address=127.0.0.1:${port}`],
      { cwd: folder.path },
    );
    later({ close: () => prometheus.kill().then(() => folder.remove()) });
    const query = (text) =>
      fetch(`http://127.0.0.1:${port}/api/v1/query?query=${encodeURIComponent(text)}`)
        .then((response) => response.json())
        .then(
          ({ data }) => data.result,
          () => [],
        );
    const firing = async (name) =>
      (await sleep(100).then(() => query(`ALERTS{alertname="${name}",alertstate="firing"}`))).length;

    await until(
      async () =>
        (await query('exclusive_cron_outcomes_total{job_key="report",status="succeeded"} > 2')).length,
    );
    expect([await firing('JobOverdue'), await firing('LockAcquisitionsFailing')]).toEqual([0, 0]);

    await jobs.register({ key: 'retired', ttl: '5s', every: '1s', handler() {} });
    jobs.unregister('retired');
    await until(() => firing('JobOverdue'));
    await jobs.forget('retired');
    await until(async () => (await firing('JobOverdue')) === 0);

    await locks.acquire('key', '1m');
    await until(() =>
      locks.acquire('key', '1s', { wait: 10 }).catch(() => firing('LockAcquisitionsFailing')),
    );
    await provider.shutdown();
    await until(() => firing('JobOverdue'));
  },
  240_000,
);
