import { sleep } from '../support/until.js';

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
  'drop replies': onLinks((link) => (link.dropReplies = true)),
};

/**
 * The same seed gives the same rounds. A round harms several instances at once, and perhaps a server. A server loses data
 * only in a round of its own, because the promise needs an instance that remembers and can say so.
 */
export function* rounds(seed, names, store, only) {
  const random = seeded(seed);
  const draw = (faults, name) => {
    const kinds = only ?? Object.keys(faults);
    return {
      kind: kinds[Math.floor(random() * kinds.length)],
      name,
      duration: Math.round(100 + random() * 1300),
      choice: random(),
    };
  };
  for (;;) {
    if (!only && random() < 0.07) {
      yield [{ ...draw(store.forgetful), forgets: true }];
      continue;
    }
    const round = names
      .filter(() => random() < (only ? 0.4 : 0.75))
      .map((name) => draw(INSTANCE_FAULTS, name));
    if (!only && Object.keys(store.faults).length && random() < 0.2) round.push(draw(store.faults));
    yield round;
  }
}
