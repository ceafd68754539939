import { beforeAll, describe, test } from '@jest/globals';
import { storeConformance } from 'nestjs-exclusive-cron/testing';

/** Runs the exported suite on the servers that `start` brings up. `loseData` is given them and a prefix. */
export function conform(name, start, { loseData, ...target } = {}) {
  describe(name, () => {
    let servers;
    const cases = storeConformance({
      options: () => servers.options ?? { url: servers.url },
      loseData: loseData ? (prefix) => loseData(servers, prefix) : false,
      ...target,
    });
    const results = new Map();

    // The cases mostly wait, so three run at a time. Under test.concurrent jest refuses their dynamic imports.
    beforeAll(async () => {
      servers = await start();
      const queue = [...cases];
      const work = async () => {
        for (let next; (next = queue.shift());) {
          await results
            .set(next.name, next.run())
            .get(next.name)
            .catch(() => {});
        }
      };
      await Promise.all([work(), work(), work()]);
      await servers.stop?.();
    }, 240_000);

    for (const { name } of cases) test(name, () => results.get(name));
  });
}
