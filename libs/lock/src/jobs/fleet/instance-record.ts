import * as v from 'valibot';
import { scheduleSpec } from '../record/record-codec.js';

// What each instance stores about itself. docs/stored-format.md describes it.

const handler = v.object({ name: v.string(), jitter: v.optional(v.number()) });

/** A `@JobHandler` that an instance runs. */
export type HandlerDeclaration = v.InferOutput<typeof handler>;

/** Its countdown is the instance's lease, and its log says which jobs it has. */
export const instanceRecord = v.object({
  id: v.string(),
  instance: v.string(),
  app: v.string(),
  environment: v.optional(v.string()),
  bootedAt: v.number(),
  /** Its wall clock minus the store's. */
  clockOffset: v.optional(v.number()),
  handlers: v.optional(v.array(handler)),
  /** The number of the log entry that lists all its jobs. */
  first: v.number(),
  /** The entries after `first`, up to this one, list changes. */
  last: v.number(),
});

export type InstanceRecord = v.InferOutput<typeof instanceRecord>;

const declaration = v.object({
  schedule: scheduleSpec,
  /** When the instance got the job, or `setTime` was last called. */
  at: v.number(),
  jitter: v.optional(v.number()),
  disabled: v.optional(v.literal(true)),
});

/** How one instance's code has one job. */
export type Declaration = v.InferOutput<typeof declaration>;

/** Jobs that are declared alike share an item. One without a declaration names jobs that the instance no longer runs. */
export const jobsEntry = v.object({
  /** Of the instance, because its record's key may have been another's before. */
  id: v.string(),
  number: v.number(),
  jobs: v.array(v.object({ keys: v.array(v.string()), declaration: v.optional(declaration) })),
});

export type JobsEntry = v.InferOutput<typeof jobsEntry>;
