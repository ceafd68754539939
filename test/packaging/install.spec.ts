import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { RedisServer, scratchFolder } from '../../libs/dev-servers/src/index.js';

const NAME = 'nestjs-exclusive-cron';
const folder = scratchFolder();
const bin = (name) => resolve('node_modules/.bin', name);
let redis;
let tarball;

async function run(cwd, command, ...args) {
  const env = { ...process.env, LOCK_URL: redis.url, LOCK_PREFIX: basename(cwd), NODE_OPTIONS: '' };
  const { stdout } = await promisify(execFile)(command, args, {
    cwd,
    env,
    timeout: 280_000,
    maxBuffer: 2 ** 26,
  }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

const pack = async (source, into) => {
  mkdirSync(into, { recursive: true });
  await run(into, 'npm', 'pack', '--ignore-scripts', source);
  return join(into, readdirSync(into)[0]);
};

beforeAll(async () => {
  redis = await RedisServer.start();
  tarball = await pack(resolve('.'), join(folder.path, 'packed'));
}, 120_000);

afterAll(async () => {
  await redis.stop();
  folder.remove();
});

async function expectApp(name, nest, source, ...more) {
  const app = join(folder.path, name);
  cpSync('test/packaging/fixtures', app, { recursive: true });
  writeFileSync(
    join(app, 'package.json'),
    JSON.stringify({ private: true, type: nest === 12 ? 'module' : 'commonjs' }),
  );
  const nestPackages = ['common', 'core', 'platform-express'].map((part) => `@nestjs/${part}@${nest}`);
  await run(
    app,
    'npm',
    'install',
    '--prefer-offline',
    ...nestPackages,
    `@nestjs/schedule@${{ 10: 4, 11: 6, 12: 12 }[nest]}`,
    '@types/node@26',
    source,
    ...more,
  );
  // What `nest new` gave each version: Nest 10 apps resolve modules without looking at `exports`.
  const modules =
    nest === 10
      ? ['--module', 'commonjs', '--moduleResolution', 'node10', '--ignoreDeprecations', '6.0']
      : ['--module', 'nodenext'];
  await run(
    app,
    bin('tsc'),
    'app.ts',
    ...modules,
    '--target',
    'es2021',
    '--types',
    'node',
    '--strict',
    '--skipLibCheck',
    '--experimentalDecorators',
    '--emitDecoratorMetadata',
  );
  expect(await run(app, process.execPath, 'app.js')).toMatch(
    /200,200,403,409\nran, guarded: true\ndatabase closed\nlast lock\n$/,
  );
  expect(await run(app, join(app, 'node_modules/.bin/exclusive-cron'), 'history', 'job')).toContain(
    'succeeded',
  );
  return app;
}

test.concurrent(
  'publint and attw find nothing',
  async () => {
    expect(await run('.', bin('publint'), 'run', '--strict', tarball)).toContain('All good');
    expect(await run('.', bin('attw'), tarball)).toContain('No problems found');
  },
  120_000,
);

test.concurrent(
  'the tarball runs a job in a Nest 12 app',
  () => expectApp('tarball-12', 12, tarball).then(() => {}),
  300_000,
);

test.concurrent(
  'the tarball runs a job in a Nest 10 app that has Terminus 10, whose health check can fail',
  async () => {
    const app = await expectApp('tarball-10', 10, tarball, '@nestjs/terminus@10');
    expect(await run(app, process.execPath, 'health.cjs')).toBe('ok,error\n');
  },
  300_000,
);

test.concurrent(
  'the tarball runs a job in a Nest 11 app, whose tests work under jest and vitest',
  async () => {
    const app = await expectApp('tarball-11', 11, tarball);
    expect(
      JSON.parse(await run(app, bin('jest'), '--json', '--config', '{"testMatch":["**/runner.test.cjs"]}')),
    ).toMatchObject({ numPassedTests: 1, success: true });
    await run(app, bin('vitest'), 'run', '--globals', '--reporter', 'json', '--outputFile', 'vitest.json');
    expect(JSON.parse(readFileSync(join(app, 'vitest.json'), 'utf8'))).toMatchObject({
      numPassedTests: 1,
      success: true,
    });
  },
  300_000,
);

test.concurrent(
  'a git URL builds on install, and runs a job in Nest 12, 11 and 10 apps',
  async () => {
    const repository = join(folder.path, 'repository');
    for (const entry of ['libs', 'package.json', 'package-lock.json', 'tsconfig.json']) {
      cpSync(entry, join(repository, entry), {
        recursive: true,
        filter: (path) => basename(path) !== 'dist',
      });
    }
    for (const args of [
      ['init'],
      ['add', '.'],
      ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', 'commit', '-m', 'test'],
    ]) {
      await run(repository, 'git', ...args);
    }
    const app = await expectApp('git-12', 12, `git+file://${repository}`);
    // Building takes a whole development install, so the older apps get what it built.
    const built = join(folder.path, 'built.tgz');
    await run(join(app, 'node_modules'), 'tar', '-czf', built, '--exclude', 'node_modules', NAME);
    for (const nest of [11, 10]) await expectApp(`git-${nest}`, nest, built);
  },
  400_000,
);
