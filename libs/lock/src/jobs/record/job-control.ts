import * as v from 'valibot';
import type { StoreClient } from '../../stores/client/store-client.js';
import type { ScheduleSpec } from '../schedule/schedule.js';
import type { JobRecord } from './job-record.js';
import { scheduleSpec } from './record-codec.js';
import { type SideFormat, SideRecord } from './side-record.js';

/** What `schedule` was given. */
export interface StoredDefinition {
  handler: string;
  schedule: ScheduleSpec;
  /** JSON text. */
  data?: string;
  /** When it last changed. It grows with each change. */
  version: number;
}

/** What has been decided about a job, and outlasts every deploy. */
export interface JobControl {
  rev: number;
  /** An instance with `NODE_ENV=production` has taken the job on. */
  production?: true;
  /** From `reschedule`. */
  override?: ScheduleSpec;
  /** The latest change of schedule. Version 0.1.0 writes its own schedule over the record's at each of its ticks. */
  changed?: { to: ScheduleSpec; at: number };
  /** Set if the job is a stored schedule. */
  stored?: StoredDefinition;
  /** `stored` has changed or gone, and the change feed may not say so yet. */
  unpublished?: true;
  /** Kept for a while after `unschedule`, so that an instance that has not heard of that cannot restore the schedule. */
  unscheduled?: true;
}

export const CONTROL = 'control';

const FORMAT: SideFormat<JobControl> = {
  name: CONTROL,
  schema: v.object({
    rev: v.number(),
    production: v.optional(v.literal(true)),
    override: v.optional(scheduleSpec),
    changed: v.optional(v.object({ to: scheduleSpec, at: v.number() })),
    stored: v.optional(
      v.object({
        handler: v.string(),
        schedule: scheduleSpec,
        data: v.optional(v.string()),
        version: v.number(),
      }),
    ),
    unpublished: v.optional(v.literal(true)),
    unscheduled: v.optional(v.literal(true)),
  }),
  empty: { rev: 0 },
};

export const openControl = (job: string, store: StoreClient) => new SideRecord(job, store, FORMAT);

export const belongsToProduction = (control: JobControl, record?: JobRecord): boolean =>
  Boolean(control.production || record?.production);

/** The schedule that was given by a call, which goes before any in the code. */
export const givenSchedule = ({ override, stored }: JobControl): ScheduleSpec | undefined =>
  override ?? stored?.schedule;
