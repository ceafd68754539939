import { config as loadEnvFile } from 'dotenv';
import ms from 'ms';
import * as v from 'valibot';

// Decorators read their schedules when their file is imported, so this cannot wait for a module to start.
loadEnvFile({ path: process.env.ENV_FILE ?? '.env', quiet: true });

const duration = v.pipe(
  v.string(),
  v.transform((text) => ms(text as ms.StringValue)),
  v.number('must be a duration such as 90d'),
  v.gtValue(0, 'must be a positive duration'),
);

const variables = v.object({
  DATABASE_URL: v.optional(v.string()),
  PORT: v.pipe(
    v.optional(v.string(), '3000'),
    v.digits('must be a port number'),
    v.transform(Number),
    v.maxValue(65535, 'must be a port number'),
  ),
  BOOST_EXPIRY_CRON: v.optional(v.string(), '0 * * * *'),
  MESSAGE_CLEANUP_CRON: v.optional(v.string(), '0 3 * * *'),
  MESSAGE_RETENTION: v.pipe(v.optional(v.string(), '90d'), duration),
  DASHBOARD_TOKEN: v.optional(v.string()),
});

const given = Object.fromEntries(
  Object.entries(process.env).map(([name, value]) => [name, value?.trim() || undefined]),
);
const result = v.safeParse(variables, given);
if (!result.success) {
  throw new Error(result.issues.map((issue) => `${v.getDotPath(issue)} ${issue.message}`).join('\n'));
}

export const config = result.output;
