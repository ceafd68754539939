import { NestFactory } from '@nestjs/core';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { Fleet } from '../support/fleet.js';
import { sleep, until } from '../support/until.js';
import {
  findBrokenResumes,
  findNotContinued,
  findOffSchedule,
  findUnaccounted,
  findViolations,
} from './checker.js';
import { seeded } from './nemesis.js';
import { STORES } from './stores.js';

/** Primes, so that a tick tells which schedule it is of. */
const INTERVALS = [211, 293, 367, 431];
const MOVING = { key: 'moving', ttl: 2000, duration: 2 };
const STEPPED = {
  key: 'stepped',
  ttl: 2000,
  every: 1000,
  steps: 100,
  duration: 30,
  options: { onCrash: 'rerun' },
};
const STORED = { ...STEPPED, key: 'stored-stepped', stored: true };
/** With this, a dead instance's presence lasts 5 s. */
const IDLE_POLL = '2s';
const PRESENCE = 5000;
/** How long the fleet may take to agree after a change. */
const SETTLING = 1000;
/** How long it then runs unchanged, so that there are ticks to check. */
const CALM = 1200;

/**
 * A fleet of two and its deploys. It works out by itself which schedule should be in force when, from what it has
 * started and stopped. A version is `{ every, library? }`, where `library` is that of an earlier release.
 */
class Deployment {
  /** Oldest first. */
  pods = [];
  /** `intervals` may have ticks between `from` and `to`, and those of `owed` must be accounted for. */
  readonly periods = [];
  /** Every pod of an earlier release that there has been. Those keep to their own schedule. */
  readonly released = new Set();
  private override;
  private booted = 0;

  constructor(
    private readonly fleet,
    private readonly jobs,
  ) {}

  /** The interval of the fleet's schedule, if any pod follows that. */
  private get inForce() {
    const newest = this.pods.findLast(({ library }) => !library);
    return newest && (this.override ?? newest.every);
  }

  async add(version) {
    const name = `pod-${++this.booted}`;
    const jobs = [{ ...MOVING, every: version.every }, ...(version.library ? [] : [STEPPED, STORED])];
    if (version.library) this.released.add(name);
    await this.change(async () => {
      await this.fleet.start(name, { ...version, jobs });
      this.pods.push({ ...version, name });
    });
  }

  remove(pod, signal) {
    return this.change(async () => {
      await this.fleet.stop(pod.name, signal);
      this.pods = this.pods.filter((other) => other !== pod);
      if (signal === 'SIGKILL') await sleep(PRESENCE);
    });
  }

  async rollOut(version) {
    for (const old of this.pods.slice()) {
      await this.add(version);
      await this.remove(old, 'SIGTERM');
    }
  }

  reschedule(every) {
    return this.change(async () => {
      await this.jobs.reschedule(MOVING.key, every ? { every } : null);
      this.override = every;
    });
  }

  /** While the fleet changes, the schedule before and the one after may both have ticks. */
  private async change(work) {
    const [from, before] = [Date.now(), this.inForce];
    if (this.periods.length > 0) this.periods.at(-1).to = from;
    await work();
    await sleep(SETTLING);
    const [settled, after] = [Date.now(), this.inForce];
    const isMixed = this.pods.some(({ library }) => library);
    this.periods.push(
      { from, to: settled, intervals: [before, after] },
      { from: settled, to: Infinity, intervals: [after], owed: after, isMixed },
    );
    await sleep(CALM);
  }
}

/** Deploys, rollbacks and changes of schedule on one store, with `release` among the versions. */
export async function deployTrial({ store: name, seed, seconds, release, spec, only, stopAt, verbose }) {
  const random = seeded(seed);
  const pick = (items) => items[Math.floor(random() * items.length)];
  const store = await STORES[name]();
  const options = { url: store.url, historyLimit: 10_000 };
  const fleet = new Fleet({ options, env: { LOCK_IDLE_POLL: IDLE_POLL }, ...spec });
  const operator = await NestFactory.createApplicationContext(
    LockModule.forRoot({ ...options, runJobs: false }),
    { logger: false },
  );
  const jobs = operator.get(ExclusiveJobsService);
  const deployment = new Deployment(fleet, jobs);

  // The release is the first version, as for a user who upgrades, and comes back with rollbacks and old branches.
  let [previous, current] = Array(2).fill({ every: INTERVALS[0], ...(release && { library: release }) });
  const nextVersion = () => ({
    every: pick(INTERVALS.filter((every) => every !== current.every || random() < 0.3)),
    ...(release && current.library === undefined && random() < 0.25 && { library: release }),
  });
  const switchTo = (version) => {
    [previous, current] = [current, version];
    return deployment.rollOut(version);
  };
  const abandonDeploy = (signal) => () =>
    deployment.add(nextVersion()).then(() => deployment.remove(deployment.pods.at(-1), signal));
  const changes = {
    deploy: () => switchTo(nextVersion()),
    rollback: () => switchTo(previous),
    'abandoned deploy': abandonDeploy('SIGTERM'),
    'crashed new pod': abandonDeploy('SIGKILL'),
    'crashed old pod': () =>
      deployment.remove(deployment.pods[0], 'SIGKILL').then(() => deployment.add(current)),
    async reschedule() {
      await deployment.reschedule(pick(INTERVALS));
      await changes.deploy();
      await deployment.reschedule(undefined);
    },
  };
  const startsOf = (key) => fleet.of('start', key).filter(({ by }) => !deployment.released.has(by));
  const found = () => [
    ...findViolations(fleet.notes),
    ...findBrokenResumes(fleet.notes),
    ...findOffSchedule(startsOf(MOVING.key), deployment.periods),
    ...fleet.casualties.map((casualty) => `crash: ${JSON.stringify(casualty)}`),
  ];

  try {
    await jobs.schedule({ key: STORED.key, handler: STORED.key, every: STORED.every });
    await deployment.add(current);
    await deployment.add(current);
    const end = Date.now() + seconds * 1000;
    for (let kind = 'deploy'; Date.now() < end; kind = pick(only ?? Object.keys(changes))) {
      if (verbose) console.log(name, Date.now(), kind);
      await changes[kind]();
      if (stopAt && found().some((violation) => violation.startsWith(stopAt))) break;
    }
    // Someone has to be there to continue what was handed over.
    if (current.library) await switchTo({ every: pick(INTERVALS) });
    const checkedUntil = Date.now();
    await until(() => findNotContinued(fleet.notes).length === 0, 5000).catch(String);
    await sleep(SETTLING);

    const history = (await jobs.history(MOVING.key)).filter(({ outcome }) => outcome !== 'rescheduled');
    // A pod of 0.1.0 keeps its own schedule. Its tick can overtake one of the fleet's, or one that a stopping pod left.
    const overtaken = [
      ...fleet.of('skipped', MOVING.key).filter(({ reason }) => reason === 'superseded'),
      ...fleet.of('deferred', MOVING.key),
    ].map(({ tick }) => ({ scheduledAt: tick }));
    const accounts = deployment.periods
      .filter(({ owed }) => owed)
      .map(({ from, to, owed, isMixed }) => {
        const reports = isMixed ? [...history, ...overtaken] : history;
        return findUnaccounted(
          fleet.notes,
          reports,
          { key: MOVING.key, every: owed },
          from,
          Math.min(to, checkedUntil),
        );
      });
    return {
      changes: deployment.periods.length / 2,
      'pods of 0.1.0': deployment.released.size,
      ticks: accounts.reduce((sum, { ticks }) => sum + ticks, 0),
      runs: fleet.of('start').length,
      handovers: fleet.of('handed-over').length,
      violations: [...found(), ...findNotContinued(fleet.notes), ...accounts.flatMap(({ lost }) => lost)],
      notes: fleet.notes,
    };
  } finally {
    await fleet.close();
    await operator.close();
    await store.stop();
  }
}
