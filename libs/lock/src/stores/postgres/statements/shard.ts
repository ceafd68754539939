import { CHANGE_FEED_KEY, FORMAT_VERSION, FOUNDING_GRACE, MIN_GRACE } from '../../lock-store.js';
import type { TableNames } from '../schema.js';

export const WAKE_CHANNEL = 'exclusive_cron_wake';

/** Changes when a table is emptied or made again. */
const files = ({ locks, records }: TableNames) =>
  `coalesce(pg_relation_filenode('${locks}')::bigint + pg_relation_filenode('${records}')::bigint, 0)`;

/**
 * The seal is a row that holds the id of the transaction that wrote it, plus the tables' file numbers. However a copy
 * of the data is put back, another transaction writes the row, and it no longer fits.
 */
const isSealIntact = (tables: TableNames) =>
  `(SELECT seal.epoch = seal.xmin::text::bigint + ${files(tables)} FROM ${tables.meta} seal WHERE seal.prefix = $1 || '/seal')`;

/** Further facts are rows of the meta table, with their value in `epoch`: a new column would need a migration. */
const extraRow = (value: string) =>
  `${FORMAT_VERSION}, pg_postmaster_start_time(), ${value}, clock_timestamp()`;
const newSeal = (tables: TableNames) =>
  `$1 || '/seal', ${extraRow(`txid_current() % 4294967296 + ${files(tables)}`)}`;

/** With synchronous_commit off, a crash of any one backend would lose the last grants, and leave no trace of it. */
const COMMIT_DURABLY = `CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'local', true) IS NOT NULL ELSE true END`;

/**
 * What a statement about leases or records starts with. $1 is the prefix. $2 is the guard: the epoch that the
 * caller knows, the time by which the statement must have arrived, and how long it may wait for a locked row. It has no
 * row if the epoch or the time is out of date.
 */
export const currentShard = (tables: TableNames): string => `
      SELECT grace_until > clock_timestamp() AS in_grace FROM ${tables.meta}
      WHERE prefix = $1 AND epoch = ($2::bigint[])[1] AND clock_timestamp() < to_timestamp(($2::bigint[])[2] / 1000.0)
        AND server = pg_postmaster_start_time() AND NOT pg_is_in_recovery() AND ${isSealIntact(tables)}
        AND set_config('lock_timeout', ($2::bigint[])[3]::text, true) IS NOT NULL AND ${COMMIT_DURABLY}`;

/** Milliseconds as a whole number, because how a fraction is printed depends on the server's settings. */
export const timeLeft = (until: string): string =>
  `ceil(extract(epoch FROM ${until} - clock_timestamp()) * 1000)::bigint`;

const FULL_GRACE_END = `least(to_timestamp(epoch / 1000000.0), clock_timestamp()) + $2::int * interval '1 millisecond'`;
const MICROS = '(extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

/** The state that a prefix has besides its leases and records. An epoch is the time at which it began, in microseconds. */
export function shardStatements(tables: TableNames) {
  const { locks, waiters, records, meta, tokens } = tables;
  return {
    heartbeat: `
    -- $1 prefix
    SELECT format, epoch::text, ${timeLeft('grace_until')} AS grace, ${MICROS} AS micros,
           server = pg_postmaster_start_time() AS "isSameServer", ${isSealIntact(tables)} AS "isSealIntact",
           current_setting('transaction_read_only')::boolean AS "isReadOnly",
           (SELECT last_value FROM ${tokens}) AS token,
           coalesce((SELECT split_part(body, ',', 1) FROM ${records} WHERE resource = $1 || '/${CHANGE_FEED_KEY}'), '') AS "feedVersion"
    FROM ${meta} WHERE prefix = $1`,

    beginEpoch: `
    -- $1 prefix, $2 the epoch to end, $3 the grace period, $4 whether an empty store is known to have lost its data
    WITH begun AS (
      INSERT INTO ${meta} AS m (prefix, format, server, epoch, grace_until)
      SELECT $1, ${FORMAT_VERSION}, pg_postmaster_start_time(), ${MICROS},
             clock_timestamp() + CASE WHEN $4 THEN $3::int ELSE ${FOUNDING_GRACE} END * interval '1 millisecond'
      WHERE ${COMMIT_DURABLY}
      ON CONFLICT (prefix) DO UPDATE
        SET server = EXCLUDED.server, epoch = EXCLUDED.epoch, grace_until = clock_timestamp() + $3::int * interval '1 millisecond'
        WHERE m.epoch = $2
      RETURNING prefix
    ),
    sealed AS (
      INSERT INTO ${meta} SELECT ${newSeal(tables)} FROM begun
      ON CONFLICT (prefix) DO UPDATE SET epoch = EXCLUDED.epoch
    )
    SELECT pg_notify('${WAKE_CHANNEL}', '#' || prefix) FROM begun`,

    adopt: `
    -- $1 prefix. Seals what version 0.1.0 has stored.
    INSERT INTO ${meta} VALUES (${newSeal(tables)}), ($1 || '/adopted', ${extraRow('0')}) ON CONFLICT DO NOTHING`,

    fullGrace: `
    -- $1 prefix, $2 the grace period. The store turned out not to be new, so it gets all of it from the start of its epoch.
    UPDATE ${meta} SET grace_until = ${FULL_GRACE_END}
    WHERE prefix = $1 AND grace_until < ${FULL_GRACE_END}`,

    prolongGrace: `
    -- $1 prefix
    UPDATE ${meta} SET grace_until = greatest(grace_until, clock_timestamp() + interval '${MIN_GRACE} milliseconds')
    WHERE prefix = $1 AND grace_until > clock_timestamp()`,

    checkWrites: `
    -- $1 prefix, $2 guard. It takes the table locks of a grant and writes a row, and so fails or hangs where a grant would.
    WITH shard AS (${currentShard(tables)}),
    no_lease AS (DELETE FROM ${locks} WHERE false),
    no_record AS (DELETE FROM ${records} WHERE false),
    written AS (
      INSERT INTO ${meta} SELECT $1 || '/written', ${extraRow('0')} FROM shard
      ON CONFLICT (prefix) DO UPDATE SET grace_until = EXCLUDED.grace_until
    )
    SELECT EXISTS (SELECT FROM ${locks} WHERE expires_at < now())
        OR EXISTS (SELECT FROM ${waiters} WHERE expires_at < now()) AS "hasDeadRows"`,

    sweep: `
    -- $1 prefix, $2 guard, $3 the size of a page. It sweeps for every prefix, because one may have no instance left.
    WITH shard AS (${currentShard(tables)}),
    dead_waiters AS (
      DELETE FROM ${waiters} WHERE (resource, waiter) IN (
        SELECT resource, waiter FROM ${waiters} w, shard WHERE expires_at < now() LIMIT $3 FOR UPDATE OF w SKIP LOCKED)
      RETURNING 1
    ),
    dead_leases AS (
      DELETE FROM ${locks} WHERE resource IN (
        SELECT resource FROM ${locks} l, shard WHERE expires_at < now() LIMIT $3 FOR UPDATE OF l SKIP LOCKED)
      RETURNING 1
    )
    SELECT greatest((SELECT count(*) FROM dead_waiters), (SELECT count(*) FROM dead_leases)) AS swept`,

    announce: `SELECT pg_notify('${WAKE_CHANNEL}', '#' || $1)`,

    /** Several statements in one transaction cannot take parameters, so the floor, a number, is written in. */
    raiseTokens: (floor: number) => `
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(hashtext('${tokens}'));
    -- setval does not exclude nextval, so it leaps further than concurrent grants could count.
    SELECT setval('${tokens}', greatest(${floor}, micros, last_value + 1000000))
    FROM ${tokens}, (SELECT ${MICROS} AS micros) clock
    WHERE last_value < greatest(${floor}, micros - 1000000)`,
  };
}
