// Two builds: jest loads only CommonJS in Nest 10 and 11 apps, and only ESM in Nest 12 apps.
import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import './page/bundle.js';

process.chdir(import.meta.dirname);
const compiler = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const tsc = (...flags) =>
  execFileSync(process.execPath, [compiler, '--noCheck', ...flags], { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
tsc();
tsc('--module', 'commonjs', '--moduleResolution', 'bundler', '--outDir', 'dist/cjs');
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
chmodSync('dist/esm/ops/cli/main.js', 0o755);
