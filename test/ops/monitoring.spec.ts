import { expect, test } from '@jest/globals';
import { HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { TracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace';
import { LockHealthIndicator } from 'nestjs-exclusive-cron/health';
import { TelemetryModule } from 'nestjs-exclusive-cron/telemetry';
import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
import { boot } from '../support/fixtures.js';

const testing = () => LockTestingModule.forRoot({ now: '2027-03-01T00:00:30Z' });

test('each run is a span that its body runs in, and metrics have bounded labels', async () => {
  const [spans, reader] = [new InMemorySpanExporter(), new PrometheusExporter({ preventServerStart: true })];
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(
    new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter: spans })] }),
  );
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const { app, jobs, locks } = await boot(undefined, { imports: [testing(), TelemetryModule] });
  const tester = app.get(LockTester);

  const active = [];
  await jobs.register({
    key: 'report',
    ttl: '5s',
    every: '1m',
    handler: () => active.push(trace.getActiveSpan()) === 2 && JSON.parse(''),
  });
  await tester.advance('2m');
  expect(spans.getFinishedSpans()).toMatchObject([
    { name: 'job report', attributes: { 'job.attempt': 1 } },
    { status: { code: 2 } },
  ]);
  expect(active.map((span) => span.spanContext().spanId)).toEqual(
    spans.getFinishedSpans().map((span) => span.spanContext().spanId),
  );

  for (let index = 0; index < 300; index++) {
    await jobs.register({ key: `tenant-${index}`, ttl: '5s', every: '1m', handler() {} });
  }
  jobs.unregister('report');
  await locks.acquire('secret-key', '5s');
  await locks.tryAcquire('secret-key', '5s');
  await tester.loseLease('secret-key');
  await tester.advance('1m');

  const text = new PrometheusSerializer().serialize((await reader.collect()).resourceMetrics);
  for (const line of [
    /outcomes_total{job_key="report",status="failed".*} 1/,
    /outcomes_total{job_key="\(other\)",status="succeeded".*} 201/,
    /run_duration\w*_count{job_key="report".*} 2/,
    /run_lateness\w*_sum{job_key="report".*} 0/,
    /job_overdue{job_key="report".*} 1/,
    new RegExp(`last_success\\w*{job_key="report".*} ${Date.parse('2027-03-01T00:01Z') / 1000}`),
    /acquisitions_total{result="held".*} 1/,
    /lock_wait\w*_count.* 2/,
    /leases_lost_total{kind="lock".*} 1/,
    /clock_offset.* 0/,
  ]) {
    expect(text).toMatch(line);
  }
  expect(new Set(text.match(/job_key="[^"]*"/g)).size).toBe(101);
  expect(text).not.toContain('secret-key');
});

test('health is down for an overdue job and for an outage', async () => {
  const { app, jobs } = await boot(undefined, {
    imports: [testing(), TerminusModule],
    providers: [LockHealthIndicator],
  });
  const [tester, indicator] = [app.get(LockTester), app.get(LockHealthIndicator)];
  const check = () =>
    app
      .get(HealthCheckService)
      .check([() => indicator.checkStore(), () => indicator.checkJobs()])
      .catch((error) => error.response);
  await jobs.register({ key: 'report', ttl: '5s', every: '1m', handler() {} });
  await tester.advance('2m');
  expect(await check()).toMatchObject({ status: 'ok' });
  jobs.unregister('report');
  await tester.advance('1m');
  expect((await check()).error).toEqual({ jobs: { status: 'down', count: 1, overdue: ['report'] } });
  await tester.storeDown();
  expect((await check()).error).toMatchObject({
    lockStore: { state: 'down' },
    jobs: { error: 'LOCK_STORE_UNAVAILABLE' },
  });
});
