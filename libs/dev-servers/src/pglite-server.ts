import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';
import { freePort } from './launch.js';

/** PostgreSQL inside this process. It runs one transaction at a time: good for a demo, not for testing the store. */
export async function startPglite(): Promise<{ url: string; stop(): Promise<void> }> {
  const [db, port] = await Promise.all([PGlite.create(), freePort()]);
  const server = new PGLiteSocketServer({ db, port, host: '127.0.0.1', maxConnections: 100 });
  await server.start();
  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    async stop() {
      await server.stop();
      await db.close();
    },
  };
}
