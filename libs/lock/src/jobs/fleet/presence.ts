import { Inject, Injectable, Optional } from '@nestjs/common';
import { randomUUID } from 'node:crypto';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { contended } from '../../stores/client/failure.js';
import { StoreClient } from '../../stores/client/store-client.js';
import { CLOCK_STEP } from '../../stores/client/store-clock.js';
import { CHANGE_FEED_KEY, type RecordRenewal } from '../../stores/lock-store.js';
import { detached } from '../../util/async-context.js';
import { ignore } from '../../util/clock.js';
import { coalesce } from '../../util/coalesce.js';
import { FLEET_CHANGED } from '../record/change-feed.js';
import { JobRepositories } from '../record/job-repositories.js';
import type { Declaration, HandlerDeclaration, InstanceRecord } from './instance-record.js';
import { OwnJobs } from './own-jobs.js';
import { type Place, Roster } from './roster.js';

/** Provided by the command line, which is no instance of the fleet. */
export const UNLISTED = Symbol.for('nestjs-exclusive-cron:unlisted');

/** The lease is renewed with a heartbeat, so an idle store is not woken for it. These are multiples of `idlePoll`. */
const RENEW_AFTER = 0.5;
const TTL = 2.5;
const MIN_TTL = 5000;

/** Keeps this instance's record in the store: that it is alive, and which jobs it runs. `Fleet` reads them all. */
@Injectable()
export class Presence {
  /** Unique to this boot. */
  readonly id = randomUUID();
  readonly roster: Roster;
  /** How long after its death an instance can still seem alive. */
  readonly ttl: number;
  /** Resolves once the store has all that was declared before the call. */
  readonly flush = coalesce(() => detached(() => this.write()));
  private readonly jobs = new OwnJobs();
  /** On the monotonic clock, as is `renewAt`. */
  private readonly bootedAt: number;
  private handlers?: HandlerDeclaration[];
  private hasHandlerChanges = false;
  private phase: 'booting' | 'present' | 'left' = 'booting';
  private place?: Place;
  /** What the store last said that the record holds. */
  private body: string | null = null;
  /** The store's count of resets when all was last written. Unset while the store may lack any of it. */
  private wholeAt?: number;
  private renewAt = 0;
  private writtenClockOffset = 0;
  /** It has stopped running a job, or its handlers have changed, and the others have not been told. */
  private hasNews = false;

  constructor(
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Optional() @Inject(UNLISTED) isUnlisted?: boolean,
  ) {
    this.roster = new Roster(store, settings.clock);
    this.bootedAt = settings.clock.monotonic();
    this.ttl = Math.ceil(Math.max(TTL * settings.idlePoll, MIN_TTL));
    if (isUnlisted) this.phase = 'left';

    store.addDemand({ isBusy: () => this.isPresent && !this.isWhole });
    store.renewWithHeartbeat({ due: () => this.dueRenewal(), done: () => this.noteRenewal() });
    store.on('ready', (affects) => {
      const hasWork = this.isPresent && (!this.isWhole || this.hasClockMoved || this.dueRenewal());
      if (hasWork && affects(CHANGE_FEED_KEY)) void this.tryFlush();
    });
    store.on('reset', (_affects, restoration) => void restoration.add([this], () => this.flush()));
  }

  get isPresent(): boolean {
    return this.phase === 'present';
  }

  /** Never rejects: what cannot be written now is written when the store is back. */
  tryFlush(): Promise<void> {
    return this.flush().catch(ignore);
  }

  /** Unset, this instance no longer runs the job. `at` is on the monotonic clock. */
  declare(job: string, declaration: Declaration | undefined): void {
    if (this.jobs.has(job) && (!declaration || declaration.disabled)) this.hasNews = true;
    else if (!declaration) return;
    if (!this.jobs.hasChanges) void this.tryFlush();
    this.jobs.set(job, declaration);
  }

  /** Unset, it runs none. Never rejects. */
  declareHandlers(handlers: HandlerDeclaration[] | undefined): Promise<void> {
    this.handlers = handlers;
    this.hasHandlerChanges = true;
    this.hasNews = true;
    return this.tryFlush();
  }

  /** Never rejects. */
  join(): Promise<void> {
    if (this.phase === 'booting') this.phase = 'present';
    return this.tryFlush();
  }

  /** Never rejects: a record that is left behind expires. */
  async leave(): Promise<void> {
    await this.tryFlush();
    const isListed = this.isPresent && this.isWhole;
    this.phase = 'left';
    if (!isListed) return;
    // The record first: once it is out of the roster, its key may be another's.
    await this.swap(null)
      .then(() => this.roster.remove([this.place!]))
      .catch(ignore);
  }

  private get hasChanges(): boolean {
    return this.jobs.hasChanges || this.hasHandlerChanges;
  }

  private get clockOffset(): number {
    return Math.round(this.settings.clock.wall() - this.store.timeOf(CHANGE_FEED_KEY).now());
  }

  private get hasClockMoved(): boolean {
    return Math.abs(this.clockOffset - this.writtenClockOffset) > CLOCK_STEP;
  }

  private get isWhole(): boolean {
    return this.wholeAt === this.store.resets;
  }

  private dueRenewal(): RecordRenewal | undefined {
    const isDue = this.isPresent && this.isWhole && this.settings.clock.monotonic() >= this.renewAt;
    return isDue ? { key: this.place!.key, marker: this.id, ttl: this.ttl } : undefined;
  }

  private noteRenewal(): void {
    this.renewAt = this.settings.clock.monotonic() + RENEW_AFTER * this.settings.idlePoll;
  }

  private async write(): Promise<void> {
    if (!this.isPresent) return;
    const { hasNews } = this;
    try {
      const outage = this.store.outageOf(CHANGE_FEED_KEY);
      if (outage) throw outage;
      const isWritten = this.isWhole && (await this.writeChanges());
      if (!isWritten) await this.writeWhole();
    } catch (error) {
      this.wholeAt = undefined;
      throw error;
    }
    if (!hasNews) return;
    // There may be more by now.
    this.hasNews = this.hasChanges;
    await this.repositories.changes.publish(FLEET_CHANGED);
  }

  /** False if the record is not as this instance left it, as when another took it for dead. */
  private async writeChanges(): Promise<boolean> {
    if (this.hasChanges || this.hasClockMoved) return this.writeEntry('changes');
    const renewal = this.dueRenewal();
    if (!renewal) return true;
    this.noteRenewal();
    return (await this.store.renewRecord(renewal)) || this.swap(this.body);
  }

  private async writeWhole(): Promise<void> {
    const { resets } = this.store;
    this.wholeAt = undefined;
    this.place = await this.roster.join(this.id, this.place?.key);
    // A write that fails learns what the store holds.
    const isWritten = (await this.writeEntry('all')) || (await this.writeEntry('all'));
    if (!isWritten) throw contended();
    this.wholeAt = resets;
  }

  private writeEntry(wanted: 'all' | 'changes'): Promise<boolean> {
    const { id, jobs, handlers } = this;
    this.hasHandlerChanges = false;
    const { instanceId: instance, appName: app, environment, clock } = this.settings;
    const toStoreTime = this.store.timeOf(CHANGE_FEED_KEY).now() - clock.monotonic();
    const entry = jobs.takeEntry(wanted, toStoreTime);
    const bootedAt = Math.floor(this.bootedAt + toStoreTime);
    this.writtenClockOffset = this.clockOffset;
    const record: InstanceRecord = {
      id,
      instance,
      app,
      environment,
      bootedAt,
      clockOffset: this.writtenClockOffset,
      handlers,
      first: jobs.first,
      last: jobs.last,
    };
    this.noteRenewal();
    return this.swap(JSON.stringify(record), [JSON.stringify({ id, ...entry })]);
  }

  private async swap(next: string | null, log: string[] = []): Promise<boolean> {
    const { ttl, jobs } = this;
    const keep = jobs.last - jobs.first + 1;
    const answer = await this.store.swapDuringGrace({
      key: this.place!.key,
      expected: this.body,
      next,
      ttl,
      log,
      keep,
    });
    this.body = answer.body;
    return answer.swapped;
  }
}
