import { ensureProgram, usesContainers } from '../../libs/dev-servers/src/index.js';

/** Before any test, so that a download does not count against one's time limit. */
export default async function fetchPrograms() {
  for (const name of ['redis', 'postgres', 'pgbouncer'] as const) {
    if (!(await usesContainers(name))) ensureProgram(name);
  }
}
