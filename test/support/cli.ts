import { expect } from '@jest/globals';
import { execFile } from 'node:child_process';

/** Runs the built command line with only this in its environment. */
export const cliOn =
  (LOCK_URL) =>
  (...args) =>
    new Promise((resolve) => {
      execFile(
        process.execPath,
        ['libs/lock/dist/esm/ops/cli/main.js', ...args],
        { env: { LOCK_URL } },
        (error, stdout, stderr) => resolve({ code: error?.code ?? 0, text: stdout + stderr }),
      );
    });

export const answer = (code, text) => ({ code, text: expect.stringMatching(text) });
