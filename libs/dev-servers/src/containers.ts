import { setTimeout as sleep } from 'node:timers/promises';
import type { Launched } from './launch.js';
import { findProgram, type ProgramName } from './programs.js';

let engineRuns: Promise<boolean> | undefined;

/** `DEV_SERVERS=containers` forces them. Otherwise they stand in for a missing program, where an engine runs. */
export async function usesContainers(name: ProgramName): Promise<boolean> {
  if (name !== 'redis' && name !== 'postgres') return false;
  if (process.env.DEV_SERVERS === 'containers') return true;
  // The servers share the host's network, which needs Linux.
  if (process.platform !== 'linux' || findProgram(name)) return false;
  const probe = async () => Boolean(await (await import('testcontainers')).getContainerRuntimeClient());
  // The probe has no time-out of its own.
  return (engineRuns ??= Promise.race([probe().catch(() => false), sleep(5000, false, { ref: false })]));
}

/** Runs the same command line as a local program would, on the host's network and in the same folder. */
export async function launchContainer(image: string, command: string[], folder: string): Promise<Launched> {
  const { GenericContainer, getContainerRuntimeClient, Wait } = await import('testcontainers');
  const container = await new GenericContainer(image)
    .withNetworkMode('host')
    .withUser(`${process.getuid!() || 65534}`)
    .withBindMounts([
      { source: folder, target: folder },
      { source: '/etc/passwd', target: '/etc/passwd', mode: 'ro' },
    ])
    .withEntrypoint(['sh', '-c', 'echo started; exec "$@"', 'sh'])
    .withCommand(command)
    .withWaitStrategy(Wait.forLogMessage('started'))
    .start();
  const handle = (await getContainerRuntimeClient()).container.getById(container.getId());
  return {
    signal: (signal) => handle.kill({ signal }),
    kill: () => container.stop({ timeout: 0 }),
    output: () => `(see the logs of container ${container.getId()})`,
  };
}
