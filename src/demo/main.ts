import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { sql, waitUntil } from '../../libs/dev-servers/src/index.js';
import { deployDuringLongRun } from './deploy.js';
import { Instance } from './instance.js';
import { startServers } from './servers.js';

const SKEWS = { a: 0, b: 150, c: 400 };
const BASE_SCORE = 100;
const BOOSTS = 12;

const flag = { type: 'boolean', default: false } as const;
const { values: flags } = parseArgs({ options: { unguarded: flag, postgres: flag, stay: flag } });
// Exiting ends every process that the demo has started.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(130));

const servers = await startServers(flags.postgres);
const query = <Row>(text: string) => sql<Row>(servers.env.DATABASE_URL, text);
const token = randomBytes(16).toString('hex');
const entry = new URL(flags.unguarded ? 'plain-main.js' : '../main.js', import.meta.url);
const env = {
  ...servers.env,
  BOOST_EXPIRY_CRON: '*/2 * * * * *',
  MESSAGE_CLEANUP_CRON: flags.stay ? '*/15 * * * * *' : '0 3 * * *',
  DASHBOARD_TOKEN: token,
};

console.log(
  `Starting three instances ${flags.unguarded ? 'with @Cron alone' : 'with @ExclusiveCron'}, their clocks off by 0, +150 and +400 ms.\n`,
);
const start = (name: string, skew = 0) => new Instance(name, entry, { ...env, CLOCK_SKEW: String(skew) });
const bootBegan = performance.now();
const fleet = new Set(Object.entries(SKEWS).map(([name, skew]) => start(name, skew)));
await Promise.all([...fleet].map(({ ready }) => ready));
const bootTime = performance.now() - bootBegan;

// One boost expires each second.
await query(`
  INSERT INTO boosts (listing_id, points, expires_at) SELECT n % 3 + 1, 10, now() + n * interval '1 second' FROM generate_series(1, ${BOOSTS}) n;
  UPDATE listings SET score = score + (SELECT sum(points) FROM boosts WHERE listing_id = listings.id)`);

const busyTicks = new Set<string>();
for (const instance of fleet) {
  instance.show(/./).on('line', (text) => {
    const tick = /^Expiring [1-9]\d* boosts for tick (\S+)/.exec(text)?.[1];
    if (!tick || busyTicks.add(tick).size < 3 || fleet.size < 3) return;
    console.log(`\n  kill -9 ${instance.name}, in the middle of its run\n`);
    fleet.delete(instance);
    void instance.stop('SIGKILL');
  });
}

await waitUntil(
  () => 'every boost to expire',
  async () => !(await query('SELECT FROM boosts WHERE NOT subtracted')).length,
);
for (const instance of fleet) instance.removeAllListeners('line');
// A second subtraction of the last boost may still be under way.
await sleep(1000);

const listings = await query<{ title: string; score: number }>(
  'SELECT title, score FROM listings ORDER BY id',
);
const right = listings.length > 0 && listings.every(({ score }) => score === BASE_SCORE);
console.log();
for (const { title, score } of listings) {
  console.log(`  ${title.padEnd(10)} score ${score}, expected ${BASE_SCORE}`);
}
console.log(
  right
    ? `\nEach of the ${BOOSTS} boosts was subtracted exactly once.`
    : '\nThe scores are wrong: boosts were subtracted more than once.',
);
const survivedDeploy =
  flags.unguarded || (await deployDuringLongRun({ env: servers.env, fleet, start, bootTime }));

if (flags.stay) {
  for (const instance of fleet) instance.removeAllListeners('line');
  if (!flags.unguarded) {
    const url = await Array.from(fleet)[0].ready;
    console.log(
      `\nDashboard: ${url}/cron#${token}\nCommand line: LOCK_URL=${servers.env.LOCK_URL} npx exclusive-cron status`,
    );
  }
  console.log('Ctrl-C ends the demo.');
} else {
  await Promise.all([...fleet].map((instance) => instance.stop('SIGTERM')));
  await servers.stop();
  process.exit(right && survivedDeploy ? 0 : 1);
}
