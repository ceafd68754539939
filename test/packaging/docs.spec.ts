import { beforeAll, expect, test } from '@jest/globals';
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';

const OUT = resolve('dist/examples');
const pages = [
  'README.md',
  ...readdirSync('docs')
    .filter((file) => file.endsWith('.md'))
    .map((file) => `docs/${file}`),
];

/** Examples leave out obvious imports, and speak of things that the reader's app has. */
const IMPORTS = {
  '@nestjs/common': 'Controller Get Injectable Module Param Post UseInterceptors',
  '@nestjs/schedule': 'Cron CronExpression Interval ScheduleModule',
  'nestjs-exclusive-cron':
    'commitOnce currentRun DistributedLockService ExclusiveCron ExclusiveJobsService LeaderElection LockModule WithLock type:CronRun type:Leadership type:LockStore',
};
const AMBIENT = `
declare const locks: import('nestjs-exclusive-cron').DistributedLockService;
declare const jobs: import('nestjs-exclusive-cron').ExclusiveJobsService;
declare const run: import('nestjs-exclusive-cron').CronRun;
declare const pool: import('pg').Pool;
declare const dataSource: import('typeorm').DataSource;
declare const { test, expect }: typeof import('@jest/globals');
declare function doWork(...args: unknown[]): Promise<void>;
declare function createMyStore(): import('nestjs-exclusive-cron').LockStore;
declare class AppModule {}
declare class AdminGuard { canActivate(): boolean }`;

let compiled;
beforeAll(() => {
  rmSync(OUT, { recursive: true, force: true });
  mkdirSync(OUT, { recursive: true });
  for (const page of pages) {
    for (const [index, [, code]] of [
      ...readFileSync(page, 'utf8').matchAll(/^```ts\n(.*?)^```/gms),
    ].entries()) {
      const imports = Object.entries(IMPORTS)
        .filter(([from]) => !code.includes(`from '${from}'`))
        .map(
          ([from, names]) => `import { ${names.replaceAll(' ', ', ').replaceAll(':', ' ')} } from '${from}';`,
        );
      writeFileSync(
        join(OUT, `${basename(page, '.md')}-${index}.ts`),
        `${code}\n${imports.join('\n')}\nexport {};`,
      );
    }
  }
  writeFileSync(join(OUT, 'ambient.d.ts'), AMBIENT);
  writeFileSync(
    join(OUT, 'tsconfig.json'),
    JSON.stringify({
      extends: '../../tsconfig.json',
      compilerOptions: { noUnusedLocals: false, rootDir: '.', outDir: 'built' },
      include: ['*.ts'],
      exclude: [],
    }),
  );
  compiled = spawnSync(resolve('node_modules/.bin/tsc'), ['-p', OUT], { encoding: 'utf8' });
});

test('every example compiles', () => {
  expect([compiled.stdout, compiled.status]).toEqual(['', 0]);
  expect(readdirSync(join(OUT, 'built')).length).toBeGreaterThan(10);
});

test('every link leads to a file', () => {
  const links = pages.flatMap((page) =>
    [...readFileSync(page, 'utf8').matchAll(/]\((?!http|#)([^)#]+)/g)].map(([, target]) =>
      join(dirname(page), target),
    ),
  );
  expect(links.filter((link) => !existsSync(link))).toEqual([]);
  expect(pages.slice(1).filter((page) => !links.includes(page))).toEqual([]);
});

test("the breaker example stops with the lock, and counts only the other service's failures", () => {
  const example = readdirSync(join(OUT, 'built'))
    .map((file) => join(OUT, 'built', file))
    .find((file) => readFileSync(file, 'utf8').includes('function chargeOrder'));
  const program = `
    import { NestFactory } from '@nestjs/core';
    import { DistributedLockService } from 'nestjs-exclusive-cron';
    import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
    import { chargeOrder } from ${JSON.stringify(example)};
    const app = await NestFactory.createApplicationContext(LockTestingModule.forRoot(), { logger: false });
    const attempt = (charge) => chargeOrder(app.get(DistributedLockService), '7', charge).catch((error) => error.constructor.name);
    const loseLock = (signal) => app.get(LockTester).loseLease('order:7').then(() => signal.throwIfAborted());
    const fail = () => Promise.reject(new RangeError());
    const results = [];
    for (const charge of [loseLock, loseLock, loseLock, async () => 'paid', fail, fail, fail, async () => 'paid']) results.push(await attempt(charge));
    console.log(results.join());`;
  const { stdout, stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', program], {
    encoding: 'utf8',
  });
  expect(stdout + stderr).toBe(
    `${'LockLostError,'.repeat(3)}paid,${'RangeError,'.repeat(3)}BrokenCircuitError\n`,
  );
});
