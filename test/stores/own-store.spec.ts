import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { createStore } from 'nestjs-exclusive-cron';
import pg from 'pg';
import { PostgresServer } from '../../libs/dev-servers/src/index.js';
import { conform } from '../support/conform.js';
import { compileExamples } from '../support/examples.js';

const childModule = resolve('dist/own-store/options.js');

conform(
  'the driver of docs/own-store.md',
  async () => {
    const { files } = compileExamples(['docs/own-store.md'], 'own-store');
    const example = files.find((file) => readFileSync(file, 'utf8').includes('sqlDriver ='));
    const { sqlDriver, TABLE } = await import(example);
    const server = await PostgresServer.start();
    const pool = new pg.Pool({ connectionString: server.url }).on('error', () => {});
    await pool.query(TABLE);
    writeFileSync(
      childModule,
      `import { createStore } from 'nestjs-exclusive-cron';
       import pg from 'pg';
       import { sqlDriver } from ${JSON.stringify(example)};
       export default () => ({ store: createStore(sqlDriver(new pg.Pool({ connectionString: '${server.url}' }))) });`,
    );
    return {
      pool,
      options: { store: createStore(sqlDriver(pool)) },
      stop: () => pool.end().then(() => server.stop()),
    };
  },
  {
    childModule,
    loseData: ({ pool }, prefix) =>
      pool.query('DELETE FROM lock_rows WHERE starts_with(key, $1)', [`${prefix}/`]),
  },
);
