import { sleep } from '../support/until.js';

/** Long enough for the checker to see a status of `up` while nothing is granted. */
export const STALL = 4500;

/** mulberry32 */
export function seeded(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 15), 1 | seed);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

const onLinks =
  (harm) =>
  async ({ links, duration, choice }) => {
    // All of the instance's links, or about half of them.
    const chosen =
      choice < 0.6 ? links : links.filter((_, index) => index % 2 === (choice < 0.8 ? 0 : 1) % links.length);
    for (const link of chosen) harm(link, choice);
    await sleep(duration);
    for (const link of chosen) link.heal();
  };

const replace =
  (signal) =>
  async ({ fleet, name, restart }) => {
    await fleet.stop(name, signal);
    await restart();
  };

export const INSTANCE_FAULTS = {
  kill: replace('SIGKILL'),
  restart: replace('SIGTERM'),
  async freeze({ fleet, name, duration }) {
    fleet.signal(name, 'SIGSTOP');
    await sleep(duration);
    fleet.signal(name, 'SIGCONT');
  },
  async 'block event loop'({ fleet, name, duration }) {
    fleet.send(name, { block: duration });
    await sleep(duration);
  },
  'step clock': async ({ fleet, name, choice }) =>
    fleet.send(name, { skew: Math.round((choice - 0.5) * 600_000) }),
  'cut links': onLinks((link) => link.cut()),
  'hold requests': onLinks((link) => link.hold('up')),
  'hold replies': onLinks((link) => link.hold('down')),
  partition: onLinks((link) => link.hold('up', 'down')),
  delay: onLinks((link, choice) => (link.delay = 5 + choice * 150)),
  'slow link': onLinks((link, choice) => (link.delay = 200 + choice * 250)),
  'half-open links': onLinks((link) => link.silence()),
  'drop replies': onLinks((link) => (link.dropReplies = true)),
};

/** Faults of one instance that take long, and so get a round of their own. */
export const LONG_FAULTS = {
  /** Each is longer than a store time-out, and under a sixth of the steady lock's TTL, because they begin at any moment. */
  async 'short repeated blocks'({ fleet, name }) {
    fleet.send(name, { block: 1200, times: 7 });
    await sleep(8600);
  },
};

/** An instance that has lost its memory cannot restore anything, and the promise does not cover that. */
const BESIDE_A_LOSS = Object.keys(INSTANCE_FAULTS).filter((kind) => !['kill', 'restart'].includes(kind));

/**
 * The same seed gives the same rounds. An ordinary round harms several instances at once, and perhaps a server. Now
 * and then one is a `main` event, of each kind in turn: a long fault, a stall, or a loss of data while instances are harmed.
 * `only` limits the kinds.
 */
export function* rounds(seed, names, store, only) {
  const random = seeded(seed);
  const allowed = (kinds) => kinds.filter((kind) => !only || only.includes(kind));
  const pick = (items) => items[Math.floor(random() * items.length)];
  const draw = (kind, name?) => ({
    kind,
    name,
    duration: Math.round(100 + random() * 1300),
    choice: random(),
  });
  const harm = (kinds, share) =>
    kinds.length > 0 ? names.filter(() => random() < share).map((name) => draw(pick(kinds), name)) : [];

  const ordinary = allowed(Object.keys(INSTANCE_FAULTS));
  const onServers = allowed(Object.keys(store.faults));
  const events = allowed(Object.keys({ ...store.losses, ...store.stalls, ...LONG_FAULTS }));
  for (let turn = Math.floor(random() * events.length); ;) {
    if (events.length > 0 && (ordinary.length === 0 || random() < 0.12)) {
      const kind = events[turn++ % events.length];
      const main = draw(kind, kind in LONG_FAULTS ? pick(names) : undefined);
      yield { main, faults: kind in store.losses ? harm(allowed(BESIDE_A_LOSS), 0.5) : [] };
    } else {
      const faults = harm(ordinary, only ? 0.4 : 0.75);
      if (onServers.length > 0 && random() < 0.2) faults.push(draw(pick(onServers)));
      yield { faults };
    }
  }
}
