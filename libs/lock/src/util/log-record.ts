import type { Logger } from '@nestjs/common';
import { inspect } from 'node:util';
import { loggable, messageOf, printable } from './text.js';

export interface LogFields {
  job: string;
  tick?: Date;
  attempt?: number;
  instance?: string;
  /** An outcome, or the reason for a skip. */
  outcome?: string;
}

/** One message for every kind of logger: pino and winston take its fields, and the others print it as a line. */
class LogRecord {
  /** Under pino's names. */
  declare err?: unknown;

  constructor(
    readonly msg: string,
    fields: LogFields,
  ) {
    Object.assign(this, fields, fields.tick && { tick: fields.tick.toISOString() });
  }

  /** Under winston's. */
  get message(): string {
    return this.msg;
  }

  get length(): number {
    return this.toString().length;
  }

  toString(): string {
    if (!('err' in this)) return this.msg;
    return `${this.msg}\n${typeof this.err === 'string' ? this.err : inspect(this.err)}`;
  }

  [inspect.custom](): string {
    return this.toString();
  }
}

// An app's own logger may be typed `log(message: string)`, and call `includes` or `replace` on the message. Those
// methods work on anything with a `toString`, but String's `valueOf` does not, so `'' + message` needs Object's.
Object.setPrototypeOf(LogRecord.prototype, String.prototype);
Object.defineProperty(
  LogRecord.prototype,
  'valueOf',
  Object.getOwnPropertyDescriptor(Object.prototype, 'valueOf')!,
);

/** `thrown` is logged with it, in the same record. */
export function logRecord(
  logger: Logger,
  level: 'log' | 'warn' | 'error',
  line: string,
  { thrown, ...fields }: LogFields & { thrown?: { error: unknown } },
): void {
  const record = new LogRecord(line, fields);
  try {
    if (thrown) record.err = loggable(thrown.error);
    logger[level](record);
  } catch {
    // Any field of an error may throw when it is read.
    logger[level](thrown ? `${line}: ${printable(messageOf(thrown.error))}` : line);
  }
}
