import type { Settings } from '../config/settings.js';
import { LockStoreUnavailableError } from '../errors.js';
import { trustedFor } from '../locks/lease.js';
import { newOwner } from '../locks/owner.js';
import { decide, type Local } from './decide.js';
import type { Start } from './execution.js';
import type { JobPolicy } from './job-options.js';
import { type JobRecord, revised } from './job-record.js';
import type { JobRunner } from './job-runner.js';
import type { Ledger } from './ledger.js';

/** How often a run is looked at while ticks wait for it, in case its instance stops before taking them. */
const BACKLOG_POLL = 1000;

/** Makes the writes that `decide` asks for, until a body has to run or there is nothing left to do. */
export async function reconcile(
  ledger: Ledger,
  policy: JobPolicy,
  local: Local,
  { settings, runner }: { settings: Settings; runner: JobRunner },
): Promise<Start | { wakeAt: number }> {
  const { clock, instanceId } = settings;
  for (
    let record = likelyRecord(ledger.record, local), fresh = false;
    ;
    record = ledger.record, fresh = true
  ) {
    const now = ledger.link.time.now();
    const step = decide(record, fresh && ledger.expiresIn <= 0, now, policy, local);
    if ('wakeAt' in step && fresh) {
      return { wakeAt: Math.min(step.wakeAt, nextWatch(ledger, local, step.wakeAt, now)) };
    }
    local.arrivedAt = Math.min(local.arrivedAt, now);
    if ('wakeAt' in step) {
      await ledger.read();
      continue;
    }

    const { log, start, settles } = step;
    const { offline } = local;
    const askedAt = clock.monotonic();
    const restoring = settles === 'report' && record !== undefined;
    if (!(await ledger.swap(record, { record: step.record, log, ttl: start?.ttl, restoring }))) continue;
    for (const entry of step.found ?? []) runner.found(policy.key, entry);
    if (settles === 'report') local.reports.shift();
    if (settles === 'offline' && local.offline === offline) local.offline = undefined;

    // A claim that is not started here is handed back by a later step.
    if (!start || !(local.active || local.called)) continue;
    if (clock.monotonic() - askedAt >= trustedFor(start.ttl)) {
      throw new LockStoreUnavailableError('too-late', 'the claim was confirmed after its TTL had passed');
    }
    local.owner = newOwner(instanceId);
    return { claim: start, askedAt, guarded: true };
  }
}

/** Another's run has usually ended since it was last seen. Assuming so saves reading the record before a claim. */
function likelyRecord(seen: JobRecord | undefined, local: Local): JobRecord | undefined {
  const anothers =
    seen?.running && !local.running && !local.reports.length && seen.claim!.owner !== local.owner;
  return anothers ? revised(seen, { running: undefined }) : seen;
}

/** When another's lease would run out, if its holder has died. */
function nextWatch({ record, expiresIn }: Ledger, local: Local, wakeAt: number, now: number): number {
  if (!record?.running || record.claim!.owner === local.running) return Infinity;
  const backlog = record.due?.length || wakeAt === Infinity;
  // Rounded up, so that jobs claimed together are looked at together.
  return Math.ceil((now + Math.min(expiresIn, backlog ? BACKLOG_POLL : Infinity) + 1) / 10) * 10;
}
