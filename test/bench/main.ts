import { existsSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { buildCommit, libraryIn } from '../support/release.js';
import { chart } from './chart.js';
import { OURS, ROUND_TRIPS } from './contenders.js';
import { httpRows } from './http-rows.js';
import { jobRows } from './job-rows.js';
import { lockRows } from './lock-rows.js';
import { summarise } from './measure.js';
import { onCallRows } from './on-call-rows.js';
import { runRows } from './run-rows.js';
import { storedRows } from './stored-rows.js';

const groups = { ...lockRows, ...jobRows, ...httpRows, ...runRows, ...storedRows, ...onCallRows };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '5' },
    hold: { type: 'string', default: '60' },
    chart: { type: 'string' },
    against: { type: 'string' },
    all: { type: 'boolean' },
  },
});
if (positionals.some((name) => !groups[name])) {
  throw new Error(
    `Usage: [${Object.keys(groups).join('|')}]... [--rounds 5] [--hold 60] [--all] [--chart file.svg] [--against <commit or checkout>]`,
  );
}
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));
if (values.against) {
  process.env.BENCH_BASELINE = libraryIn(
    existsSync(values.against) ? values.against : buildCommit(values.against),
  );
}

const number = (value) => Number(value.toPrecision(3)).toLocaleString('en');
const shown = ({ median, min, max }) =>
  `${number(median)}${min < max ? ` (${number(min)}–${number(max)})` : ''}`;
const charted = [];

function report({ title, unit, goal: goalOverPeers, lower, field }, samples) {
  const goal = values.against ? undefined : goalOverPeers;
  const results = Object.entries(samples).map(([name, all]) => ({
    name,
    ...summarise(all.map((sample) => (field ? sample[field] : sample))),
  }));
  const ours = results.find(({ name }) => name === OURS);
  const peers = results
    .filter((result) => result !== ours)
    .sort((a, b) => (lower ? a.median - b.median : b.median - a.median));
  const ratio =
    peers[0] && ours.median && (lower ? peers[0].median / ours.median : ours.median / peers[0].median);
  const others = peers
    .slice(0, values.all ? undefined : 1)
    .map((peer) => `${shown(peer)} ${peer.name}`)
    .join('; ');
  console.log(
    `| ${title} | ${unit} | ${shown(ours)} | ${others} | ${ratio ? `${ratio.toFixed(2)}×` : ''} | ${goal ? `${number(goal)}×${ratio >= goal ? '' : ' missed'}` : ''} |`,
  );
  if (goal && !(ROUND_TRIPS in samples)) charted.push({ title, ratio, peer: peers[0].name });
}

console.log(
  `Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}. Median (lowest–highest).\n`,
);
console.log('| Work | Unit | exclusive-cron | Best peer | Ratio | Goal |\n|---|---|---|---|---|---|');
for (const name of positionals.length ? positionals : Object.keys(groups)) {
  await groups[name](report, { rounds: Number(values.rounds), holdFor: Number(values.hold) });
}
if (values.chart) writeFileSync(values.chart, chart(charted));
process.exit();
