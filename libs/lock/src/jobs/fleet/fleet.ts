import { Inject, Injectable } from '@nestjs/common';
import * as v from 'valibot';
import { StoreClient } from '../../stores/client/store-client.js';
import { coalesce } from '../../util/coalesce.js';
import { parseJson } from '../record/record-codec.js';
import {
  type Declaration,
  instanceRecord,
  type InstanceRecord,
  jobsEntry,
  type JobsEntry,
} from './instance-record.js';
import type { Member } from './members.js';
import { Presence } from './presence.js';
import type { Place } from './roster.js';

/** An instance is in the roster before it has a record. */
const JOINING_TIME = 60_000;
/** Entries may be added between the read of a record and that of its log. */
const LOG_MARGIN = 8;
const WHOLE_LOG = 1_000_000;

/** An instance's jobs, as of these entries of its log. */
interface JobList {
  first: number;
  last: number;
  jobs: Map<string, Declaration>;
}

/** Reads which instances there are, and which jobs each runs. */
@Injectable()
export class Fleet {
  /** As of some time after the call, in the order in which they joined. Those whose lease has run out are included. */
  readonly members = coalesce(() => this.read());
  private lists = new Map<string, JobList>();

  constructor(
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(Presence) readonly presence: Presence,
  ) {}

  /** Deletes the records of instances that died. One that was only away writes its own again. */
  async sweep(): Promise<void> {
    const { roster } = this.presence;
    const places = await roster.read();
    const isDead = await Promise.all(places.map((place) => this.deleteIfDead(place)));
    if (isDead.includes(true)) await roster.remove(places.filter((_, index) => isDead[index]));
  }

  private async deleteIfDead({ id, key, joinedAt }: Place): Promise<boolean> {
    const { body, expiresIn } = await this.store.read(key);
    if (!body?.includes(id)) return joinedAt + JOINING_TIME < this.store.timeOf(key).now();
    if (expiresIn > 0) return false;
    return (await this.store.swap({ key, expected: body, next: null, log: [], keep: 1 })).swapped;
  }

  private async read(): Promise<Member[]> {
    await this.presence.tryFlush();
    const places = await this.presence.roster.read();
    const lists = new Map<string, JobList>();
    const members = places.map(async (place): Promise<Member[]> => {
      const { body, expiresIn } = await this.store.read(place.key);
      const record = body && parseJson(body);
      if (!v.is(instanceRecord, record) || record.id !== place.id) return [];
      const list = await this.readJobs(place, record);
      lists.set(place.id, list);
      return [{ ...record, expiresIn, jobs: list.jobs }];
    });
    const found = (await Promise.all(members)).flat();
    this.lists = lists;
    return found;
  }

  /** Reads only the entries that are new, so an instance with many jobs is read in full once. */
  private async readJobs(place: Place, { first, last }: InstanceRecord): Promise<JobList> {
    const known = this.lists.get(place.id);
    const list = known?.first === first ? known : { first, last: first - 1, jobs: new Map() };
    if (list.last >= last) return list;
    let entries = await this.readEntries(place, last - list.last + LOG_MARGIN, list.last);
    if (entries[0]?.number !== list.last + 1) entries = await this.readEntries(place, WHOLE_LOG, list.last);
    for (const { keys, declaration } of entries.flatMap(({ jobs }) => jobs)) {
      for (const key of keys) {
        if (declaration) list.jobs.set(key, declaration);
        else list.jobs.delete(key);
      }
    }
    return { ...list, last: entries.at(-1)?.number ?? list.last };
  }

  private async readEntries({ id, key }: Place, limit: number, after: number): Promise<JobsEntry[]> {
    const texts = await this.store.log({ key, limit });
    return texts
      .map(parseJson)
      .filter((entry) => v.is(jobsEntry, entry))
      .filter((entry) => entry.id === id && entry.number > after)
      .sort((a, b) => a.number - b.number);
  }
}
