import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';

export const pagesIn = (root) => [
  join(root, 'README.md'),
  ...readdirSync(join(root, 'docs'))
    .filter((file) => file.endsWith('.md'))
    .map((file) => join(root, 'docs', file)),
];

/** Examples leave out obvious imports, and speak of things that the reader's app has. */
const IMPORTS = {
  '@nestjs/common': 'Controller Get Injectable Module Param Post UseInterceptors',
  '@nestjs/schedule': 'Cron CronExpression Interval ScheduleModule',
  'nestjs-exclusive-cron':
    'commitOnce currentRun DistributedLockService ExclusiveCron ExclusiveJobsService JobHandler LeaderElection LockModule WithLock type:CronRun type:Leadership type:LockStore',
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
declare function createMyDriver(): import('nestjs-exclusive-cron').StoreDriver;
declare class AppModule {}
declare class AdminGuard { canActivate(): boolean }`;

/** Compiles the pages' examples against today's build, into `dist/<name>/built`. */
export function compileExamples(pages, name) {
  const folder = resolve('dist', name);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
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
        join(folder, `${basename(page, '.md')}-${index}.ts`),
        `${code}\n${imports.join('\n')}\nexport {};`,
      );
    }
  }
  writeFileSync(join(folder, 'ambient.d.ts'), AMBIENT);
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({
      extends: '../../tsconfig.json',
      compilerOptions: { noUnusedLocals: false, rootDir: '.', outDir: 'built' },
      include: ['*.ts'],
      exclude: [],
    }),
  );
  const { stdout, status } = spawnSync(resolve('node_modules/.bin/tsc'), ['-p', folder], {
    encoding: 'utf8',
  });
  const built = join(folder, 'built');
  return { errors: stdout, status, files: readdirSync(built).map((file) => join(built, file)) };
}
