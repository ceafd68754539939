import { belongsToProduction, type JobControl } from '../record/job-control.js';
import type { JobRecord } from '../record/job-record.js';
import { type Jitter, jitterOf } from '../schedule/timetable.js';
import type { Declaration, HandlerDeclaration } from './instance-record.js';

/** An instance as the store knows it. */
export interface Member {
  /** Unique to one boot. */
  id: string;
  instance: string;
  app: string;
  environment?: string;
  bootedAt: number;
  clockOffset?: number;
  /** What is left of its lease. At 0 it counts as dead. */
  expiresIn: number;
  jobs: ReadonlyMap<string, Declaration>;
  handlers?: HandlerDeclaration[];
}

/** An instance that has a given job. */
export type Declarer = Declaration & { member: Member };

export const isAlive = (member: Member): boolean => member.expiresIn > 0;

/** An instance without a `NODE_ENV` is in no environment, and runs any job. */
export const isOutsideProduction = (environment?: string): boolean =>
  environment !== undefined && environment !== 'production';

/** Those that have the job and may run it, disabled or not. The one that declared it last comes last. */
export function declarersOf(
  job: string,
  members: Member[],
  control: JobControl,
  record?: JobRecord,
): Declarer[] {
  const productionOnly = belongsToProduction(control, record);
  return members
    .filter(({ environment }) => !(productionOnly && isOutsideProduction(environment)))
    .flatMap((member) => {
      const declaration = member.jobs.get(job) ?? declarationByHandler(member, control);
      return declaration ? [{ ...declaration, member }] : [];
    })
    .sort((a, b) => a.at - b.at);
}

export const handlerOn = ({ handlers }: Member, name: string): HandlerDeclaration | undefined =>
  handlers?.find((handler) => handler.name === name);

/** An instance has a stored schedule if it has its handler. */
function declarationByHandler(member: Member, { stored, override }: JobControl): Declaration | undefined {
  const handler = stored && handlerOn(member, stored.handler);
  return handler && { schedule: override ?? stored.schedule, at: member.bootedAt, jitter: handler.jitter };
}

/** For a reader that does not have the job. If they differ, the longest counts. */
export const jitterAmong = (job: string, declarers: Declarer[]): Jitter | undefined =>
  jitterOf(job, Math.max(0, ...declarers.map(({ jitter = 0 }) => jitter)));
