import { describe, expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { begunBy, entryFor } from '../record/history.js';
import { highestToken, openClaim } from '../record/job-record.js';
import { decodeRecord, encodeRecord, openClaimMarker } from '../record/record-codec.js';
import { scheduleOf } from '../schedule/schedule.js';
import { jitterOf } from '../schedule/timetable.js';
import { applyCommand } from './apply-command.js';
import { decide } from './decide.js';
import { newInstanceState } from './instance-state.js';
import { parseJob } from './job-options.js';
import { RecordUpdate } from './record-update.js';
import { retryAfter } from './retry.js';
import { changeSchedule } from './schedule-in-force.js';

const START = 1_800_000_000_000;
const TTL = 3000;

/** Three instances and one record, driven by `decide` and `applyCommand` alone. Every write is kept, for the checks. */
function play({ every, options, steps }) {
  const policy = parseJob('job', TTL, options, 'a test');
  const schedule = scheduleOf({ every });
  const game = { now: START, record: undefined, writes: [], pauses: [], policy, every };
  let owners = 0;
  let leaseEndsAt = 0;
  const boot = () => {
    const jitter = jitterOf(policy.key, policy.jitter);
    const newOwner = () => `instance#${owners++}`;
    const state = newInstanceState({ source: 'app/job', schedule, jitter, newOwner });
    state.start(game.now);
    return { state, claim: undefined };
  };
  const instances = [boot(), boot(), boot()];
  const write = (update, by) => {
    game.writes.push({ before: game.record, update, by, at: game.now });
    game.record = deepFreeze(decodeRecord('job', encodeRecord(update.record)));
  };

  function pass(instance) {
    const { state } = instance;
    const tick = state.dueTick(game.now);
    for (let writes = 0; ; writes++) {
      if (writes > 10) throw new Error('decide does not come to rest');
      state.storeAnswered(game.now);
      const step = decide({
        record: game.record,
        leaseExpired: game.now >= leaseEndsAt,
        now: game.now,
        policy,
        state,
      });
      if (!(step instanceof RecordUpdate)) {
        if (step.wakeAt <= game.now) throw new Error('decide waits for a time that has passed');
        return tick && state.tickHandled(tick);
      }
      write(step, 'decide');
      if (step.delivers === 'report') state.reportRecorded();
      if (!step.claim) continue;
      if (tick && game.record.tick >= tick) state.tickHandled(tick);
      state.runStarted(step.claim, { guarded: true });
      instance.claim = step.claim;
      leaseEndsAt = game.now + TTL;
      return undefined;
    }
  }

  function endRun(instance, outcome) {
    const { claim, state } = instance;
    if (!claim) return;
    instance.claim = undefined;
    const entry = entryFor(begunBy(claim), outcome, game.now);
    state.runEnded(claim.owner, { claim, entry, retry: retryAfter(claim, outcome, game.now, policy) }, 100);
    pass(instance);
  }

  function command(type, pick) {
    const claims = game.writes.flatMap(({ update }) => update.claim ?? []);
    if (type === 'rerun' && claims.length === 0) return;
    const tick = claims[pick % claims.length]?.tick;
    const lastAttempt = Math.max(
      ...claims.filter((claim) => claim.tick === tick).map(({ attempt }) => attempt),
    );
    const target = { key: 'job', record: game.record, leaseExpired: game.now >= leaseEndsAt, now: game.now };
    const update = applyCommand({ type, tick, lastAttempt, by: 'operator' }, target);
    if (update === 'unchanged') return;
    if (type === 'pause') game.pauses.push({ from: game.now, to: Infinity });
    if (type === 'resume') game.pauses.at(-1).to = game.now;
    write(update, type);
  }

  pass(instances[0]);
  for (const { who, action, wait } of steps) {
    game.now += wait;
    const holder = instances.find(({ claim }) => claim && claim.owner === openClaim(game.record)?.owner);
    if (holder) leaseEndsAt = game.now + TTL;
    if (action === 'pass') pass(instances[who]);
    else if (['succeeded', 'failed', 'handed-over'].includes(action)) {
      endRun(holder ?? instances[who], action);
    } else if (action === 'restart') instances[who] = boot();
    else command(action, wait);
  }
  return game;
}

function deepFreeze(value) {
  for (const part of Object.values(value)) if (part && typeof part === 'object') deepFreeze(part);
  return Object.freeze(value);
}

const ACTIONS = [
  'succeeded',
  'succeeded',
  'failed',
  'handed-over',
  'cancel',
  'restart',
  'pause',
  'resume',
  'resume',
  'trigger',
  'rerun',
];
const games = fc.record({
  every: fc.constantFrom(300, 1000, 5000),
  options: fc.record(
    {
      onOverlap: fc.constant('queue'),
      onCrash: fc.constant('rerun'),
      jitter: fc.constantFrom(700, '1h'),
      retries: fc.constant({ times: 2, backoff: 1000 }),
      catchUp: fc.constantFrom('4s', { within: '1m', all: true }),
    },
    { requiredKeys: [] },
  ),
  steps: fc.array(
    fc.record({
      who: fc.nat(2),
      action: fc.oneof(fc.constant('pass'), fc.constantFrom(...ACTIONS)),
      wait: fc.oneof(fc.nat(400), fc.nat(4000)),
    }),
    { maxLength: 60, size: 'max' },
  ),
});
const forAnyGame = (check) =>
  fc.assert(
    fc.property(games, (given) => check(play(given))),
    { seed: 12, numRuns: 400 },
  );
const claimsOf = ({ writes }) => writes.flatMap(({ update }) => update.claim ?? []);

describe('whatever the instances and the operator do', () => {
  test('no attempt is claimed twice, and none while another is open', () =>
    forAnyGame((game) => {
      const attempts = claimsOf(game).map(({ tick, attempt }) => `${tick}/${attempt}`);
      expect(attempts).toEqual([...new Set(attempts)]);
      expect(game.writes.filter(({ before, update }) => update.claim && before?.running)).toEqual([]);
    }));

  test('the tick, the revision and the token only move forward', () =>
    forAnyGame(({ writes }) => {
      const backwards = writes.slice(1).filter(({ before, update: { record, claim } }) => {
        const tokenFell = claim && claim.token <= highestToken(before);
        return record.tick < before.tick || record.rev !== before.rev + 1 || tokenFell;
      });
      expect(backwards).toEqual([]);
    }));

  test('every tick up to the mark was claimed, is waiting or was skipped, and only one of these', () =>
    forAnyGame((game) => {
      const { record, writes, every } = game;
      const ranges = [...writes.flatMap(({ update }) => update.history), record.gap].filter(
        (entry) => entry?.until,
      );
      const cancelled = writes.flatMap(({ update, by }) => (by === 'cancel' ? update.history : []));
      const firstAttempts = [...claimsOf(game), ...(record.due ?? []), ...cancelled].filter(
        ({ attempt }) => attempt === 1,
      );
      const timesAccounted = (tick) =>
        firstAttempts.filter((run) => run.tick === tick).length +
        ranges.filter((range) => range.tick <= tick && tick <= range.until).length;
      const wrong = [];
      for (let tick = START + every; tick <= record.tick; tick += every) {
        if (timesAccounted(tick) !== 1) wrong.push(tick);
      }
      expect(wrong).toEqual([]);
    }));

  test('no tick of a pause ever runs, and during one only what was asked for by hand or handed over', () =>
    forAnyGame((game) => {
      const inPause = (tick) => game.pauses.some(({ from, to }) => from < tick && tick <= to);
      expect(claimsOf(game).filter(({ tick, manual }) => !manual && inPause(tick))).toEqual([]);
      expect(
        game.writes.filter(
          ({ before, update: { claim } }) => before?.paused && claim && !claim.manual && !claim.handovers,
        ),
      ).toEqual([]);
    }));

  test('a command leaves the claim alone, and what it asks to run is ready at once', () =>
    forAnyGame(({ writes }) => {
      for (const { before, update, by } of writes.filter((write) => write.by !== 'decide')) {
        expect(openClaim(update.record)?.owner).toEqual(openClaim(before)?.owner);
        if (by === 'trigger' || by === 'rerun') {
          expect(update.pending).toContainEqual(expect.objectContaining({ manual: by, at: 0 }));
        }
        expect(new Set(update.pending.map(({ tick }) => tick)).size).toBe(update.pending.length);
      }
    }));

  test('a command that is given twice changes nothing more', () =>
    forAnyGame(({ writes }) => {
      for (const { update, by, at } of writes.filter((write) =>
        ['pause', 'resume', 'trigger', 'cancel'].includes(write.by),
      )) {
        expect(applyCommand({ type: by }, { key: 'job', record: update.record, now: at })).toBe('unchanged');
      }
    }));

  test('a run that hands over is the next to be claimed, and one that was cancelled leaves no further attempt', () =>
    forAnyGame(({ writes }) => {
      for (const { before, update } of writes) {
        const ended = openClaim(before);
        if (!ended || update.record.running) continue;
        const ofTick = (runs = []) => runs.filter(({ tick }) => tick === ended.tick);
        if (ended.cancelled) expect(ofTick(update.pending)).toEqual(ofTick(before.due));
        else if (
          update.history.some(({ outcome, tick }) => outcome === 'handed-over' && tick === ended.tick)
        ) {
          expect(update.pending[0]).toMatchObject({ tick: ended.tick, attempt: ended.attempt + 1, at: 0 });
        }
      }
    }));

  test('a change of schedule accounts for every old tick up to it once, and for none after it', () =>
    forAnyGame(({ record, now, every }) => {
      for (const isAttended of [true, false]) {
        const update = changeSchedule(record, { to: scheduleOf({ every: 7000 }), at: now, isAttended });
        const ranges = update.history.filter(({ outcome }) => outcome !== 'rescheduled');
        for (let tick = Math.max(record.tick, START) + 1; tick <= now + every; tick++) {
          tick = Math.ceil(tick / every) * every;
          const waits = update.pending.filter((run) => run.tick === tick && !run.manual);
          const skips = ranges.filter((range) => range.tick <= tick && tick <= range.until);
          expect(waits.length + skips.length).toBe(tick <= now ? 1 : 0);
        }
      }
    }));

  test('forget is refused exactly while a live claim is open', () =>
    forAnyGame(({ record, now }) => {
      const forget = (leaseExpired) => () =>
        applyCommand({ type: 'forget' }, { key: 'job', record, leaseExpired, now });
      expect(forget(true)()).toBe('delete');
      if (record.running) expect(forget(false)).toThrow('is running');
      else expect(forget(false)()).toBe('delete');
    }));

  test("a record's text has a claim's marker exactly while that claim is open", () =>
    forAnyGame((game) => {
      for (const { update } of game.writes) {
        const marked = claimsOf(game).filter((claim) =>
          encodeRecord(update.record).includes(openClaimMarker(claim)),
        );
        // `cancel` changes the text, so that the holder's next renewal reads the record.
        const open = openClaim(update.record);
        expect(marked.map(({ owner }) => owner)).toEqual(open && !open.cancelled ? [open.owner] : []);
      }
    }));
});
