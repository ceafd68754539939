import { sleep } from '../../util/clock.js';
import type { JobLoop, LoopServices } from './job-loop.js';

const POLL_INTERVAL = 100;

/**
 * For a shutdown. A run whose end is not recorded looks like a crash: its handover is lost, or it runs again although
 * it succeeded. So this waits for a store that is away, for as long as the leases of such runs last.
 */
export async function awaitReports(
  { work, stalled, settings, events }: LoopServices,
  since: number,
): Promise<void> {
  const { clock, shutdownTimeout } = settings;
  const hasReport = ({ state }: JobLoop) => state.reports.some(({ claim, entry }) => claim && entry);
  const mayStillHold = ({ job }: JobLoop) =>
    clock.monotonic() < since + Math.min(job.policy.ttl, shutdownTimeout);
  for (;;) {
    await work.idle();
    const unreported = [...stalled].filter(hasReport);
    if (unreported.some(mayStillHold)) await sleep(clock, POLL_INTERVAL);
    else return events.unrecorded(unreported.map(({ job }) => job.policy.key));
  }
}
