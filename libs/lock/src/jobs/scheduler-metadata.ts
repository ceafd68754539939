import type { CronOptions } from '@nestjs/schedule';
import type { Declaration } from './exclusive-cron.decorator.js';

// @nestjs/schedule does not export these. They are the same in versions 4 to 12.
const TYPE = 'SCHEDULER_TYPE';
const NAME = 'SCHEDULER_NAME';
const CRON = 'SCHEDULE_CRON_OPTIONS';
const INTERVAL = 'SCHEDULE_INTERVAL_OPTIONS';
export const SCHEDULE_MODULE_OPTIONS = 'SCHEDULE_MODULE_OPTIONS';

export interface SchedulerMetadata {
  name?: string;
  cron?: CronOptions & { cronTime: unknown; initialDelay?: number };
  interval?: { timeout: number };
}

const carriers = ({ prototype, property, wrapper }: Declaration): object[] => [
  Reflect.get(prototype, property),
  wrapper,
];

export function readSchedule(declaration: Declaration): SchedulerMetadata {
  const read = (key: string) =>
    carriers(declaration)
      .map((method) => Reflect.getMetadata(key, method))
      .find(Boolean);
  return { name: read(NAME), cron: read(CRON), interval: read(INTERVAL) };
}

/** The scheduler passes over a method without a type, and so leaves the firing to the store's clock. */
export function hideFromScheduler(declaration: Declaration): void {
  for (const method of carriers(declaration)) Reflect.deleteMetadata(TYPE, method);
}
