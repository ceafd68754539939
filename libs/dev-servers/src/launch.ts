import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { connect, createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Program } from './programs.js';

/** A running server, as a local program or in a container. */
export interface Launched {
  signal(signal: NodeJS.Signals): Promise<unknown>;
  /** Resolves once it is gone. */
  kill(): Promise<unknown>;
  output(): string;
}

const atExit = new Set<() => void>();
process.on('exit', () => [...atExit].reverse().forEach((cleanUp) => cleanUp()));

export function launch(
  { path, env }: Program,
  args: string[],
  options: {
    stopWith?: NodeJS.Signals;
    uid?: number;
    gid?: number;
    cwd?: string;
    env?: NodeJS.ProcessEnv;
  } = {},
): Launched {
  const { stopWith = 'SIGKILL', ...spawnOptions } = options;
  const child = spawn(path, args, {
    stdio: ['ignore', 'pipe', 'pipe'],
    ...spawnOptions,
    env: { ...env, ...options.env },
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (data) => (output = (output + data).slice(-4000)));
  }
  const stop = () => {
    child.kill(stopWith);
    child.kill('SIGCONT');
  };
  atExit.add(stop);
  const exited = once(child, 'exit').then(
    () => atExit.delete(stop),
    (error) => (output += String(error)),
  );
  return {
    signal: async (signal) => void child.kill(signal),
    kill: async () => {
      stop();
      await exited;
    },
    output: () => output,
  };
}

export function scratchFolder(): { path: string; remove(): void } {
  const path = mkdtempSync(join(tmpdir(), 'exclusive-cron-'));
  // PostgreSQL and containers run as another user.
  chmodSync(path, 0o777);
  const remove = () => {
    atExit.delete(remove);
    rmSync(path, { recursive: true, force: true, maxRetries: 5 });
  };
  atExit.add(remove);
  return { path, remove };
}

/** Below the range of outgoing connections, so that none takes the port while its server restarts. */
export async function freePort(): Promise<number> {
  for (;;) {
    const server = createServer().listen(10_000 + Math.floor(Math.random() * 22_000), '127.0.0.1');
    if (!(await once(server, 'listening').catch(() => false))) continue;
    const { port } = server.address() as AddressInfo;
    await once(server.close(), 'close');
    if (handedOut.size < handedOut.add(port).size) return port;
  }
}
const handedOut = new Set<number>();

export async function waitUntil(
  what: () => string,
  ready: () => Promise<unknown>,
  limit = 30_000,
): Promise<void> {
  for (const deadline = Date.now() + limit; !(await ready().catch(() => false)); await sleep(25)) {
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${what()}`);
  }
}

export async function accepts(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  await once(socket, 'connect');
  socket.destroy();
  return true;
}
