import { instanceOf } from '../../locks/lease/owner.js';
import { quote } from '../../util/text.js';
import { isAheadOfClock } from '../record/job-record.js';
import type { NotRun, SkipReason } from '../run/run-outcome.js';
import { addImpliedTicks } from './decide-ticks.js';
import type { Situation } from './decide.js';
import { RecordUpdate } from './record-update.js';

/** Why this instance did not get a tick, read from the record that it lost to. */
export function explainSkip(
  tick: number,
  situation: Situation,
  { ignoresRenames }: { ignoresRenames: boolean },
): NotRun {
  const { now, policy, state } = situation;
  const record = withImpliedTicks(situation);
  const { claim, gap, due, running } = record ?? {};
  const holder = claim?.owner && (running || claim.tick === tick) ? instanceOf(claim.owner) : undefined;
  const skipped = (reason: SkipReason, detail?: string): NotRun => ({
    status: 'skipped',
    key: policy.key,
    scheduledAt: new Date(tick),
    reason,
    holder,
    detail,
  });

  const isQueued = due?.some((pending) => pending.tick === tick && pending.attempt === 1);
  if (!record || record.tick < tick || isQueued) return { ...skipped('overlap'), status: 'deferred' };
  if (isAheadOfClock(record, now)) {
    return skipped(
      'future-record',
      `the record is at ${new Date(record.tick).toISOString()}, ahead of the store's clock; forget the job to clear it`,
    );
  }
  const isSameApp = appOf(record.source) === appOf(state.source);
  const isStored = record.version !== undefined;
  if (record.source !== state.source && !isStored && !(isSameApp && ignoresRenames)) {
    return skipped(
      'key-clash',
      `${quote(record.source)} and ${quote(state.source)} share this key; give each app its own LOCK_PREFIX, unless one is the other renamed`,
    );
  }
  if (claim?.tick === tick) return skipped('claimed');
  return skipped(gap && gap.tick <= tick && tick <= gap.until ? gap.outcome : 'superseded');
}

const appOf = (source: string) => source.slice(0, source.lastIndexOf('/'));

function withImpliedTicks(situation: Situation) {
  if (!situation.record) return undefined;
  const update = new RecordUpdate(situation.record);
  addImpliedTicks(update, situation);
  return update.record;
}
