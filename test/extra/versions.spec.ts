import { startRedisNodes } from '../../libs/dev-servers/src/index.js';
import { conform } from '../support/conform.js';

for (const program of ['redis-7', 'redis-8', 'valkey']) {
  conform(program, () => startRedisNodes(1, { program }));
}
