import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { generate } from 'selfsigned';
import { scratchFolder } from './launch.js';

export interface Certificate {
  cert: string;
  key: string;
  /** The certificate as a file, for a URL's `ca` parameter. */
  path: string;
  remove(): void;
}

/** Self-signed for 127.0.0.1, so it is its own authority. */
export async function createCertificate(): Promise<Certificate> {
  const pems = await generate([{ name: 'commonName', value: '127.0.0.1' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    extensions: [
      { name: 'basicConstraints', cA: true },
      { name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] },
    ],
  });
  const pair = { cert: pems.cert, key: pems.private };
  const folder = scratchFolder();
  return { ...pair, path: writeCertificate(pair, folder.path).cert, remove: () => folder.remove() };
}

export function writeCertificate(
  pair: { cert: string; key: string },
  folder: string,
): { cert: string; key: string } {
  const paths = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') };
  writeFileSync(paths.cert, pair.cert);
  writeFileSync(paths.key, pair.key);
  return paths;
}
