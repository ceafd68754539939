// Makes the page one string in a module, which survives whatever bundler the app is built with.
import { buildSync } from 'esbuild';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';

const here = (path) => join(import.meta.dirname, path);
const bundled = (entry) =>
  buildSync({ entryPoints: [here(entry)], bundle: true, minify: true, write: false, target: 'es2023' })
    .outputFiles[0].text;
const hashOf = (text) => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

const preact = createRequire(import.meta.url).resolve('preact/package.json');
const script = `/* Includes Preact.\n${readFileSync(join(preact, '../LICENSE'), 'utf8')}*/\n${bundled('main.tsx')}`;
const style = bundled('style.css');
const page = readFileSync(here('index.html'), 'utf8')
  .replace('<!-- style -->', () => `<style>${style}</style>`)
  .replace('<!-- script -->', () => `<script>${script}</script>`);
const policy = `default-src 'none'; script-src ${hashOf(script)}; style-src ${hashOf(style)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`;

writeFileSync(
  here('../src/ops/dashboard/page.generated.ts'),
  `// Made from libs/lock/page by the build.
export const PAGE: string = ${JSON.stringify(page)};
export const CONTENT_SECURITY_POLICY: string = ${JSON.stringify(policy)};
`,
);
