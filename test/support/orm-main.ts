// Tries one recipe of docs/commit-once.md, and prints the outcomes. It has a process of its own, as an app would.
import { Logger } from '@nestjs/common';
import { commitOnce } from 'nestjs-exclusive-cron';
import { runInThisContext } from 'node:vm';
import { ORMS } from './orms.js';

Logger.overrideLogger(false);
const { name, url, recipe, schema, updateWith } = JSON.parse(process.argv[2]);
const { transaction, updateSchema, ...names } = await ORMS[name](url);
const run = {
  key: `${name}'s job?`,
  scheduledAt: new Date(),
  fencingToken: 1,
  commitScope: { prefix: 'app', schema },
};
const call = runInThisContext(`({ commitOnce, run, tx, ${Object.keys(names).join()} }) => ${recipe}`);
const attempt = (after = () => {}) =>
  transaction((tx) => call({ commitOnce, run, tx, ...names }).then(after)).then(
    () => 'committed',
    (error) => error.reason ?? error.message,
  );

const outcomes = [await attempt(() => Promise.reject(new Error('rolled back'))), await attempt()];
if (updateWith) await updateSchema(runInThisContext(`({ ${updateWith} })`));
console.log([...outcomes, await attempt()].join());
process.exit();
