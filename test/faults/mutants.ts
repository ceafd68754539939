import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';

/** A copy of the built library with one safeguard taken out. */
function mutate(name, file, from, to) {
  const folder = resolve('dist/mutants', name);
  rmSync(folder, { recursive: true, force: true });
  cpSync('libs/lock/dist/esm', folder, { recursive: true });
  const source = readFileSync(`${folder}/${file}`, 'utf8');
  if (!source.includes(from)) throw new Error(`${file} no longer contains ${from}`);
  writeFileSync(`${folder}/${file}`, source.replace(from, to));
  return { library: pathToFileURL(`${folder}/index.js`).href };
}

/** Broken locks, each with the violation that the checker must find in it. */
export const MUTANTS = {
  'SET NX plus release': {
    finds: 'tick twice',
    spec: () => ({
      byHand: true,
      locks: [],
      jobs: [{ key: 'quick', cron: '* * * * * *', ttl: 600, duration: 2 }],
    }),
  },
  'no tick mark': {
    finds: 'tick twice',
    spec: () =>
      mutate(
        'mark',
        'jobs/policy/decide-ticks.js',
        'const first = schedule.next(accountedUpTo(record, state.handledUpTo));',
        'const first = schedule.next(state.handledUpTo); if (isBusy) return { wakeAt: now + 20 };',
      ),
  },
  'no owner check': {
    finds: 'two holders',
    spec: () => mutate('owner', 'stores/redis/scripts/release.js', 'if isAlone then', 'if stored[i] then'),
  },
  'no local deadline': {
    finds: 'two holders',
    spec: () => mutate('deadline', 'locks/lease/lease.js', 'now >= this.#trustedUntil', 'false'),
  },
};

/** Faults under which release 69bcfb6 breaks its promise, each with the violation that the checker must find. */
export const FAULTS_OF_RELEASE = [
  { store: 'redis', fault: 'short repeated blocks', finds: 'lease lost' },
  { store: 'redis', fault: 'restore', finds: 'tick twice' },
  { store: 'redis', fault: 'evict', finds: 'two holders' },
  { store: 'redis', fault: 'step store clock', finds: 'lease lost' },
  { store: 'cluster', fault: 'silent replicas', finds: 'false up' },
  { store: 'postgres', fault: 'hang writes', finds: 'connections' },
  { store: 'postgres', fault: 'restore', finds: 'tick twice' },
];
