function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  }
  return groups;
}

/** What must never happen, whatever the faults. */
export function findViolations(notes) {
  const violations = notes
    .filter(({ type }) => type === 'crash')
    .map(({ by, error }) => `crash: ${by}: ${error}`);

  // A run that went ahead without the store has token 0 and promises nothing.
  const starts = notes.filter(({ type, token }) => type === 'start' && token);
  for (const [run, same] of groupBy(
    starts,
    ({ key, tick, attempt }) => `${key} at ${tick}, attempt ${attempt}`,
  )) {
    if (same.length > 1) violations.push(`tick twice: ${run}, on ${same.map(({ by }) => by).join(' and ')}`);
  }

  // Each write was noted at a moment when its holder still trusted the lock.
  for (const [key, writes] of groupBy(
    notes.filter(({ type, token }) => type === 'write' && token),
    (write) => write.key,
  )) {
    const seen = new Set();
    writes
      .sort((a, b) => a.at - b.at)
      .forEach(({ by, token, at }, index) => {
        const before = writes[index - 1];
        if (before && (before.token !== token || before.by !== by)) {
          if (seen.has(`${by} ${token}`)) {
            violations.push(`two holders: ${key}, ${by} and ${before.by} at ${at}`);
          } else if (token <= before.token) {
            violations.push(`token order: ${key}, ${token} after ${before.token}`);
          }
        }
        seen.add(`${by} ${token}`);
      });
  }
  return violations;
}

/** Ticks from `from` to `to` that neither started nor were reported, by an event or in the history. */
export function findUnaccounted(notes, history, { key, every }, from, to) {
  const reports = notes.filter(
    (note) =>
      note.key === key &&
      (['start', 'missed', 'interrupted'].includes(note.type) ||
        (note.type === 'skipped' && ['overlap', 'paused', 'missed'].includes(note.reason))),
  );
  const covered = new Set();
  for (const { tick, until } of [
    ...reports,
    ...history.map((entry) => ({ tick: Number(entry.scheduledAt), until: Number(entry.until) })),
  ]) {
    for (let at = tick; at <= (until || tick); at += every) covered.add(at);
  }
  const lost = [];
  let ticks = 0;
  for (let tick = Math.ceil(from / every) * every; tick <= to; tick += every, ticks++) {
    if (!covered.has(tick)) lost.push(`silent loss: ${key} at ${tick}`);
  }
  return { ticks, lost };
}

/** Steps that were left out after any kind of ending, or repeated after a handover. */
export function findBrokenResumes(notes) {
  const violations = [];
  const runOf = ({ key, tick }) => `${key} at ${tick}`;
  const handovers = groupBy(
    notes.filter(({ type }) => type === 'handed-over'),
    runOf,
  );
  for (const [run, steps] of groupBy(
    notes.filter(({ type }) => type === 'step'),
    runOf,
  )) {
    let highest = 0;
    steps.forEach(({ step, attempt }, index) => {
      const before = steps[index - 1];
      const followsHandover =
        before?.attempt === attempt - 1 && handovers.get(run)?.some((one) => one.attempt === before.attempt);
      if (step > highest + 1) violations.push(`step left out: ${run}, ${step} after ${highest}`);
      else if (followsHandover && step <= before.step) violations.push(`step twice: ${run}, ${step}`);
      highest = Math.max(highest, step);
    });
  }
  return violations;
}

/** Runs that handed over, and were never begun again. */
export const findNotContinued = (notes) =>
  notes
    .filter(({ type }) => type === 'handed-over')
    .filter(
      ({ key, tick, attempt }) =>
        !notes.some(
          (note) => note.type === 'start' && note.key === key && note.tick === tick && note.attempt > attempt,
        ),
    )
    .map(({ key, tick, attempt }) => `not continued: ${key} at ${tick}, attempt ${attempt}`);

/** Runs of a tick that no schedule in force had. Each of `periods` is `{ from, to, intervals }`. */
export function findOffSchedule(starts, periods) {
  const isInForce = (tick) =>
    periods.some(
      ({ from, to, intervals }) =>
        from <= tick && tick <= to && intervals.some((every) => tick % every === 0),
    );
  return starts
    .filter(({ tick }) => !isInForce(tick))
    .map(({ key, tick, by }) => `off schedule: ${key} at ${tick}, on ${by}`);
}

/** Longer than it takes to notice a store that hangs: two time-outs of the trial, and a margin. */
const FALSE_UP = 3500;
/** An instance notes its status four times a second, unless it is frozen or blocked. */
const STATUS_GAP = 1000;

/** Instances that kept saying `up` while nobody got any of these locks. */
export function findFalseUp(notes, lockKeys) {
  const violations = [];
  const streaks = new Map();
  for (const { type, by, key, state, at } of notes) {
    if (type === 'write' && lockKeys.includes(key)) streaks.clear();
    if (type !== 'status') continue;
    const streak = streaks.get(by);
    if (state !== 'up') streaks.delete(by);
    else if (!streak || at - streak.last > STATUS_GAP) streaks.set(by, { first: at, last: at });
    else if (at - streak.first < FALSE_UP) streak.last = at;
    else {
      violations.push(`false up: ${by} from ${streak.first} to ${at}, while nothing was granted`);
      streaks.delete(by);
    }
  }
  return violations;
}
