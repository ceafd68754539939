import { fork } from 'node:child_process';
import { once } from 'node:events';

/** A contender that hangs ends the benchmark. */
const LONGEST_TASK = 300_000;

export async function startWorker() {
  const child = fork(new URL('worker.js', import.meta.url), {
    execArgv: ['--expose-gc'],
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const exited = once(child, 'exit');
  const answer = async () => {
    const [message] = await Promise.race([
      once(child, 'message', { signal: AbortSignal.timeout(LONGEST_TASK) }),
      exited.then(() => Promise.reject(new Error('a benchmark process ended'))),
    ]);
    return message.result;
  };
  await answer();
  return {
    ask(task, args = {}) {
      child.send({ task, ...args });
      return answer();
    },
    stop: () => child.kill('SIGKILL') && exited,
  };
}

/** `count` processes of one contender, connected. */
export function startContender(name, url, count = 1, retry) {
  return Promise.all(
    Array.from({ length: count }, async () => {
      const worker = await startWorker();
      await worker.ask('open', { name, url, retry });
      return worker;
    }),
  );
}

export const stopAll = (workers) => Promise.all(workers.flat().map((worker) => worker.stop()));
