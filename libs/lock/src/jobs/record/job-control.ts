import * as v from 'valibot';
import type { StoreClient } from '../../stores/client/store-client.js';
import type { ScheduleSpec } from '../schedule/schedule.js';
import type { JobRecord } from './job-record.js';
import { scheduleSpec } from './record-codec.js';
import { type SideFormat, SideRecord } from './side-record.js';

/** What has been decided about a job, and outlasts every deploy. */
export interface JobControl {
  rev: number;
  /** An instance with `NODE_ENV=production` has taken the job on. */
  production?: true;
  /** From `reschedule`. */
  override?: ScheduleSpec;
  /** The latest change of schedule. Version 0.1.0 writes its own schedule over the record's at each of its ticks. */
  changed?: { to: ScheduleSpec; at: number };
}

const FORMAT: SideFormat<JobControl> = {
  name: 'control',
  schema: v.object({
    rev: v.number(),
    production: v.optional(v.literal(true)),
    override: v.optional(scheduleSpec),
    changed: v.optional(v.object({ to: scheduleSpec, at: v.number() })),
  }),
  empty: { rev: 0 },
};

export const openControl = (job: string, store: StoreClient) => new SideRecord(job, store, FORMAT);

export const belongsToProduction = (control: JobControl, record?: JobRecord): boolean =>
  Boolean(control.production || record?.production);
