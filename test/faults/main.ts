import { randomInt } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { buildCommit, libraryIn, RELEASES } from '../support/release.js';
import { deployTrial } from './deploy-trial.js';
import { exactlyOnce } from './exactly-once.js';
import { FAULTS_OF_RELEASE, MUTANTS } from './mutants.js';
import { RELEASED_STORES, STORES } from './stores.js';
import { trial } from './trial.js';

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: String(randomInt(1e9)) },
    seconds: { type: 'string', default: '90' },
    stores: { type: 'string', default: Object.keys(STORES).join() },
    kills: { type: 'string', default: '100' },
    beside: { type: 'string' },
    only: { type: 'string' },
    parts: { type: 'string', default: 'stores,deploys,counter,mutants,release' },
    verbose: { type: 'boolean', default: false },
  },
});
const [seed, seconds, stores] = [Number(values.seed), Number(values.seconds), values.stores.split(',')];
if (!Number.isInteger(seed) || !(seconds > 0) || stores.some((store) => !STORES[store])) {
  throw new Error(
    `Usage: --seed <integer> --seconds <for each store> --kills <for the counter> --beside <commit> --only <kinds of fault> --parts stores,deploys,counter,mutants,release --stores ${Object.keys(STORES).join()}`,
  );
}
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));
console.log(`Seed ${seed}, ${seconds} s for each store`);

let failed = false;
const parts = values.parts.split(',');
const release = () => libraryIn(buildCommit(RELEASES.at(-1)));

/** Runs one kind of trial on each store, and prints a row for each. */
async function onEachStore(part, run) {
  if (!parts.includes(part)) return;
  const table = {};
  for (const store of stores) {
    const storeSeed = seed + Object.keys(STORES).indexOf(store);
    const { violations, notes, ...counts } = await run({
      store,
      seed: storeSeed,
      seconds,
      verbose: values.verbose,
    });
    table[store] = { ...counts, violations: violations.length };
    if (!violations.length) continue;
    failed = true;
    const file = `dist/faults-${part}-${store}.jsonl`;
    writeFileSync(file, notes.map((note) => JSON.stringify(note)).join('\n'));
    console.log(`${store}, recorded in ${file}:\n  ${violations.slice(0, 10).join('\n  ')}`);
  }
  console.table(table);
}

await onEachStore('stores', (given) =>
  trial({
    ...given,
    beside: values.beside && libraryIn(buildCommit(values.beside)),
    only: values.only?.split(','),
  }),
);
await onEachStore('deploys', (given) =>
  deployTrial({ ...given, release: RELEASED_STORES.includes(given.store) ? release() : undefined }),
);

if (parts.includes('counter')) {
  const { violations, ...counter } = await exactlyOnce(seed, Number(values.kills));
  console.table({ commitOnce: { ...counter, violations: violations.length } });
  for (const violation of violations) console.log(violation);
  failed ||= violations.length > 0;
}

const caught = {};
async function mustCatch(name, { store, fault, finds, run = trial }, spec) {
  const { violations } = await run({ store, seed, seconds: 60, spec, only: [fault], stopAt: finds });
  caught[name] = { 'must find': finds, found: violations.some((violation) => violation.startsWith(finds)) };
  failed ||= !caught[name].found;
}
for (const [name, { finds, spec }] of parts.includes('mutants') ? Object.entries(MUTANTS) : []) {
  await mustCatch(name, { store: 'redis', fault: 'freeze', finds }, spec());
}
for (const weakness of parts.includes('release') ? FAULTS_OF_RELEASE : []) {
  const library = libraryIn(buildCommit('69bcfb6'));
  await mustCatch(`69bcfb6 on ${weakness.store}: ${weakness.fault}`, weakness, { library });
}
if (parts.includes('release')) {
  const weakness = { store: 'redis', fault: 'deploy', finds: 'off schedule', run: deployTrial };
  await mustCatch('69bcfb6 on redis: deploy', weakness, { library: libraryIn(buildCommit('69bcfb6')) });
}
if (Object.keys(caught).length > 0) console.table(caught);
process.exit(Number(failed));
