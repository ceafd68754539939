import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { validate, wholeNumber } from '../../config/rules.js';
import { DashboardApi } from '../dashboard/dashboard-api.js';
import type { Command } from './command.js';

/** For when the fleet is down, and the app's own page with it. */
export const dashboardCommand: Command = {
  flags: ['port', 'read-only'],
  summary: 'Serve the dashboard on this machine, until Ctrl-C',
  async run({ jobs, locks, settings, flags }) {
    const port = validate(wholeNumber(0, 65_535), flags.port ?? 0, () => '--port');
    const token = randomBytes(24).toString('base64url');
    const api = new DashboardApi({ jobs, locks, settings }, { token, readOnly: flags['read-only'] === true });
    const server = createServer((request, response) => {
      const route = URL.parse(request.url!, 'http://localhost')?.pathname.slice(1) ?? '';
      void api
        .handle(route, request)
        .then(({ status, headers, body }) => response.writeHead(status, headers).end(body));
    });
    await once(server.listen(port, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/#${token}`;
    console.log(flags.json ? JSON.stringify({ url }) : `The dashboard is at ${url}`);

    await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
    server.close().closeAllConnections();
    return { json: { done: true }, text: 'Stopped.' };
  },
};
