import { randomBytes } from 'node:crypto';

const salt = randomBytes(6).toString('base64url');
let counter = 0;

/** One id for each acquisition, so that nothing can renew or release a later one by mistake. */
export function newOwner(instanceId: string): string {
  counter++;
  return `${instanceId}#${salt}${counter}`;
}

export const instanceOf = (owner: string): string => owner.replace(/#[^#]*$/, '');

let stamp = { second: 0, text: '' };

/** The same with the store's time, so that any store can tell since when a lock is held. For speed, only to the second. */
export function newLockOwner(instanceId: string, now: number): string {
  const second = Math.floor(now / 1000);
  if (second !== stamp.second) stamp = { second, text: `@${second.toString(36)}` };
  return newOwner(instanceId) + stamp.text;
}

/** Undefined for an owner of version 0.1.0. */
export function heldSince(owner: string): Date | undefined {
  const [, second] = /#[^#]*@(\w+)$/.exec(owner) ?? [];
  return second ? new Date(parseInt(second, 36) * 1000) : undefined;
}
