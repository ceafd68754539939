import * as v from 'valibot';
import { LockConfigError } from '../errors.js';
import { messageOf, quote } from '../util/text.js';
import { DURATION_RULE, readDuration } from './duration.js';

export const MAX_KEY_LENGTH = 512;

/** NUL and unpaired surrogates do not survive every store. */
const storable = (key: string) => !key.includes('\0') && key.isWellFormed();

export function checkKey(key: unknown, setting = 'key'): string {
  if (typeof key === 'string' && key !== '' && key.length <= MAX_KEY_LENGTH && storable(key)) {
    return key;
  }
  const shown = typeof key === 'string' && key.length > 60 ? `${key.length} characters` : quote(key);
  throw new LockConfigError(
    `${setting} must be well-formed text of 1 to ${MAX_KEY_LENGTH} characters without NUL, not ${shown}`,
  );
}

/** Gives it as JSON text. */
export function checkJson(value: unknown, maxBytes: number, setting: string): string {
  const refusal = (cause: string) => new LockConfigError(`${setting} ${cause}`);
  let text: string | undefined;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    throw refusal(`is not JSON: ${messageOf(error).split('\n')[0]}`);
  }
  if (text === undefined) throw refusal(`is not JSON: it is ${typeof value}`);
  const size = Buffer.byteLength(text);
  if (size > maxBytes) throw refusal(`is ${size} bytes, and the limit is ${maxBytes}`);
  return text;
}

export const duration = v.pipe(
  v.custom<unknown>((value) => readDuration(value) > 0, DURATION_RULE),
  v.transform(readDuration),
);

/** A duration, or `Infinity` for no limit. */
export const timeLimit = v.union([v.literal(Infinity), duration], DURATION_RULE);

export const lowerCase = (rule: string) => v.pipe(v.string(rule), v.trim(), v.toLowerCase());

export function choice<const T extends string[]>(...choices: T) {
  const rule = `one of ${choices.join(', ')}`;
  return v.pipe(lowerCase(rule), v.picklist(choices, rule));
}

export function wholeNumber(min: number, max: number) {
  const rule = `a whole number from ${min} to ${max}`;
  const fits = (value: unknown) =>
    /^\s*\d+\s*$/.test(String(value)) && Number(value) >= min && Number(value) <= max;
  return v.pipe(v.custom<unknown>(fits, rule), v.transform(Number));
}

export const options = <const T extends v.ObjectEntries>(entries: T) => v.strictObject(entries, 'an object');

export function problemsOf(issues: v.BaseIssue<unknown>[] = [], label = (path: string) => path): string[] {
  return issues.map((issue) => {
    const name = label(v.getDotPath(issue) ?? 'options');
    return issue.expected === 'never'
      ? `${name} is not a known option`
      : `${name} must be ${issue.message}, not ${quote(issue.input)}`;
  });
}

/** Throws one error that names every wrong setting. */
export function validate<S extends v.GenericSchema>(
  schema: S,
  input: unknown,
  label?: (path: string) => string,
): v.InferOutput<S> {
  const result = v.safeParse(schema, input, { abortPipeEarly: true });
  if (!result.success) throw new LockConfigError(...problemsOf(result.issues, label));
  return result.output;
}
