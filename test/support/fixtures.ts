import { afterEach, expect } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ScheduleModule } from '@nestjs/schedule';
import { DistributedLockService, ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { RedisServer } from '../../libs/dev-servers/src/index.js';
import { findViolations } from '../faults/checker.js';
import { Fleet } from './fleet.js';
import { Link } from './proxy.js';
import { until } from './until.js';

const cleanUps = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

/** Stops or closes it after the test. */
export function later(resource) {
  cleanUps.push(() => (resource.close ?? resource.stop).call(resource));
  return resource;
}

export const fleetOf = (spec) => later(new Fleet(spec));

/** No tick twice, no two trusted holders, tokens in order, no crash. */
export const expectSafe = (fleet) =>
  expect([...findViolations(fleet.notes), ...fleet.casualties]).toEqual([]);

export function expectConsecutive(starts, period) {
  expect(starts.map(({ tick }) => tick)).toEqual(starts.map((_, index) => starts[0].tick + index * period));
}

/** An app in this process, with its job events captured. Nest's logger is global, so the app that boots last gets every app's log. */
export async function boot(options, { imports = [ScheduleModule.forRoot()], ...metadata } = {}) {
  const logs = [];
  const logger = Object.fromEntries(
    ['log', 'warn', 'error'].map((level) => [
      level,
      (message) => logs.push({ level, message: String(message), err: message?.err }),
    ]),
  );
  @Module({ imports: [...imports, ...(options ? [LockModule.forRoot(options)] : [])], ...metadata })
  class AppModule {}
  const app = later(await NestFactory.createApplicationContext(AppModule, { logger, abortOnError: false }));
  const jobs = app.get(ExclusiveJobsService);
  const events = [];
  jobs.events.subscribe((event) => events.push(event));
  const said = (level) => logs.filter((log) => log.level === level).map(({ message }) => message);
  return { app, logs, said, events, jobs, locks: app.get(DistributedLockService) };
}

export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

/** Tries until the lock is granted. */
export const granted = (locks, key = 'key', ttl = '5s', limit = 30_000) =>
  until(() => locks.tryAcquire(key, ttl).catch(() => null), limit);

/** Adds a job, and gives the list to which the ticks that it runs are added. */
export async function ticksOf(jobs, job = {}) {
  const ticks = [];
  const handler = ({ scheduledAt }) => void ticks.push(Number(scheduledAt));
  await jobs.register({ key: 'job', ttl: '5s', every: 250, handler, ...job });
  return ticks;
}

/** A primary and a replica that has acknowledged its copy. */
export async function replicatedPair(options = {}) {
  const primary = later(await RedisServer.start(options));
  const replication = later(await Link.to(primary.port));
  const replica = later(await RedisServer.start({ config: [`replicaof 127.0.0.1 ${replication.port}`] }));
  await until(async () => {
    await primary.call('SET', 'something', 'to replicate');
    return /state=online,offset=[1-9]/.test(await primary.call('INFO'));
  });
  return { primary, replica, replication };
}
