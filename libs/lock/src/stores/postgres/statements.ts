import { FORMAT_VERSION, FOUNDING_GRACE, GRACE, WAITER_TTL } from '../lock-store.js';
import { tableNames, type TableOptions } from './schema.js';

export const WAKE_CHANNEL = 'exclusive_cron_wake';

const NOW = 'clock_timestamp()';
const after = (ms: string | number) => `${NOW} + ${ms} * interval '1 millisecond'`;
const msUntil = (time: string) => `ceil(extract(epoch FROM ${time} - ${NOW}) * 1000)::float8`;
const MICROS = `(extract(epoch FROM ${NOW}) * 1000000)::bigint`;

/**
 * Each operation is one statement, so none needs a session, and all lock rows in key order, so none deadlocks.
 * $1 is the prefix and $2 the epoch that the caller knows. An answer with no rows means that the gate was shut.
 */
export function statements(options: TableOptions) {
  const { locks, waiters, records, history, meta, tokens } = tableNames(options);
  const gate = (condition = 'true') => `gate AS (
    SELECT grace_until > ${NOW} AS in_grace FROM ${meta}
    WHERE prefix = $1 AND epoch = $2 AND server = pg_postmaster_start_time() AND NOT pg_is_in_recovery() AND ${condition}
  )`;

  return {
    heartbeat: `
      SELECT format, epoch::text, ${msUntil('grace_until')} AS grace, ${MICROS}::float8 / 1000 AS now,
             server = pg_postmaster_start_time() AS same_server, current_setting('transaction_read_only')::boolean AS read_only
      FROM ${meta} WHERE prefix = $1`,

    /** Another start time means a restart or a failover, and either may have lost the last commits. */
    beginEpoch: `
      INSERT INTO ${meta} AS m VALUES ($1, ${FORMAT_VERSION}, pg_postmaster_start_time(), ${MICROS}, ${after(FOUNDING_GRACE)})
      ON CONFLICT (prefix) DO UPDATE SET server = EXCLUDED.server, epoch = EXCLUDED.epoch, grace_until = ${after(GRACE)}
      WHERE m.server <> EXCLUDED.server`,

    extendGrace: `
      UPDATE ${meta} SET grace_until = greatest(grace_until, to_timestamp((epoch / 1000 + ${GRACE}) / 1000.0)) WHERE prefix = $1`,

    /** setval does not exclude nextval, so it leaps further than concurrent grants could count. */
    raiseTokens: (floor: number) => `
      SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
      SELECT pg_advisory_xact_lock(hashtext('${tokens}'));
      SELECT setval('${tokens}', greatest(${floor}, ${MICROS}, last_value + 1000000)) FROM ${tokens}
      WHERE last_value < greatest(${floor}, ${MICROS} - 1000000)`,

    sweep: `
      WITH gone AS (
        DELETE FROM ${waiters} WHERE (resource, waiter) IN (
          SELECT resource, waiter FROM ${waiters} WHERE expires_at < now() LIMIT 10000 FOR UPDATE SKIP LOCKED)
      )
      DELETE FROM ${locks} WHERE resource IN (
        SELECT resource FROM ${locks} WHERE expires_at < now() LIMIT 10000 FOR UPDATE SKIP LOCKED)`,

    /** The token is drawn in RETURNING, once the row is won: drawn earlier, it could be overtaken. */
    acquire: `
      WITH ${gate(`grace_until <= ${NOW}`)},
      ask AS (
        SELECT a.* FROM gate, unnest($3::text[], $4::text[], $5::float8[], $6::text[], $7::float8[])
          WITH ORDINALITY a (resource, owner, ttl, waiter, ticket, position)
      ),
      won AS (
        INSERT INTO ${locks} AS l
        SELECT DISTINCT ON (resource COLLATE "C") resource, owner, ${NOW}, ${after('ttl')} FROM ask
        WHERE NOT EXISTS (
          SELECT FROM ${waiters} w WHERE w.resource = ask.resource AND w.expires_at > ${NOW}
            AND w.waiter IS DISTINCT FROM ask.waiter AND (ask.waiter IS NULL OR (w.ticket, w.waiter) < (ask.ticket, ask.waiter)))
        ORDER BY resource COLLATE "C", position
        ON CONFLICT (resource) DO UPDATE
          SET locked_by = EXCLUDED.locked_by, locked_at = ${NOW}, expires_at = ${NOW} + (EXCLUDED.expires_at - EXCLUDED.locked_at)
          WHERE l.expires_at <= ${NOW} OR l.locked_by = EXCLUDED.locked_by
        RETURNING resource, locked_by AS owner, nextval('${tokens}') AS token
      ),
      answer AS (SELECT ask.*, token FROM ask LEFT JOIN won USING (resource, owner)),
      queued AS (
        INSERT INTO ${waiters} SELECT DISTINCT ON (resource, waiter) resource, waiter, ticket, ${after(WAITER_TTL)} FROM answer
        WHERE token IS NULL AND waiter IS NOT NULL ORDER BY resource, waiter
        ON CONFLICT (resource, waiter) DO UPDATE SET ticket = EXCLUDED.ticket, expires_at = EXCLUDED.expires_at
      ),
      served AS (
        DELETE FROM ${waiters} w USING answer a WHERE a.token IS NOT NULL AND w.resource = a.resource AND w.waiter = a.waiter
      )
      SELECT token::float8, l.locked_by AS owner, ${msUntil('l.expires_at')} AS "expiresIn" FROM answer a
      LEFT JOIN LATERAL (
        SELECT * FROM ${locks} WHERE a.token IS NULL AND resource = a.resource AND expires_at > ${NOW} LIMIT 1) l ON true
      ORDER BY position`,

    renew: `
      WITH ${gate()},
      ask AS (SELECT * FROM gate, unnest($3::text[], $4::text[], $5::float8[]) WITH ORDINALITY a (resource, owner, ttl, position)),
      mine AS (
        SELECT l.resource, owner, ttl FROM ${locks} l JOIN ask ON l.resource = ask.resource AND locked_by = owner
        WHERE l.resource = ANY ($3) AND (in_grace OR expires_at > ${NOW}) ORDER BY l.resource FOR UPDATE OF l
      ),
      renewed AS (
        UPDATE ${locks} l SET expires_at = greatest(expires_at, ${after('ttl')}) FROM mine
        WHERE l.resource = ANY ($3) AND l.resource = mine.resource RETURNING l.resource, owner
      ),
      put_back AS (
        INSERT INTO ${locks} SELECT resource, owner, ${NOW}, ${after('ttl')} FROM ask WHERE in_grace ORDER BY resource COLLATE "C"
        ON CONFLICT DO NOTHING RETURNING resource, locked_by AS owner
      )
      SELECT (resource, owner) IN (TABLE renewed UNION ALL TABLE put_back) AS done FROM ask ORDER BY position`,

    /** NOTIFY takes a server-wide lock at commit, so it is sent only when someone waits. */
    release: `
      WITH ${gate()},
      ask AS (SELECT a.* FROM gate, unnest($3::text[], $4::text[]) WITH ORDINALITY a (resource, owner, position)),
      freed AS (
        DELETE FROM ${locks} WHERE resource = ANY (ARRAY(
          SELECT resource FROM ${locks} WHERE resource = ANY ($3) AND (resource, locked_by) IN (SELECT resource, owner FROM ask)
          ORDER BY resource FOR UPDATE))
        RETURNING resource, locked_by AS owner, expires_at > ${NOW} AS done
      ),
      gone AS (DELETE FROM ${waiters} w USING ask WHERE w.resource = ask.resource AND w.waiter = ask.owner)
      SELECT coalesce(done, false) AS done, (
        SELECT pg_notify('${WAKE_CHANNEL}', waiter) FROM (
          SELECT waiter FROM ${waiters} w WHERE w.resource = ask.resource AND waiter <> ask.owner AND expires_at > ${NOW}
          ORDER BY ticket, waiter LIMIT 1) first)
      FROM ask LEFT JOIN freed USING (resource, owner) ORDER BY position`,

    leases: (some: boolean) => `
      SELECT resource, locked_by AS owner, ${msUntil('expires_at')} AS "expiresIn" FROM ${locks}
      WHERE ${some ? 'resource = ANY ($1)' : 'starts_with(resource, $1)'} AND expires_at > ${NOW}`,

    read: `
      WITH ${gate()}
      SELECT body, greatest(0, ${msUntil('expires_at')}) AS "expiresIn"
      FROM gate, unnest($3::text[]) WITH ORDINALITY a (resource, position)
      LEFT JOIN ${records} r ON r.resource = a.resource AND r.resource = ANY ($3) ORDER BY position`,

    /** FOR UPDATE also shows a loser the winner's row, which this statement's snapshot would not. */
    swap: `
      WITH ${gate(`($4 OR grace_until <= ${NOW})`)},
      ask AS (
        SELECT a.*, jsonb_array_length(log) AS added
        FROM gate, jsonb_to_recordset($5) a (position int, resource text, expected text, next text, ttl float8, log jsonb, keep int)
      ),
      stored AS (SELECT * FROM ${records} WHERE resource = ANY ($3) ORDER BY resource FOR UPDATE),
      matched AS (
        SELECT DISTINCT ON (ask.resource) ask.* FROM ask LEFT JOIN stored ON stored.resource = ask.resource
        WHERE body IS NOT DISTINCT FROM expected ORDER BY ask.resource, position
      ),
      updated AS (
        UPDATE ${records} r SET body = next, expires_at = coalesce(${after('ttl')}, expires_at), logged = logged + added
        FROM matched m WHERE r.resource = ANY ($3) AND r.resource = m.resource AND expected IS NOT NULL AND next IS NOT NULL
        RETURNING r.resource, expires_at, logged
      ),
      inserted AS (
        INSERT INTO ${records} SELECT resource, next, ${after('coalesce(ttl, 0)')}, added FROM matched
        WHERE expected IS NULL AND next IS NOT NULL ON CONFLICT DO NOTHING RETURNING resource, expires_at, logged
      ),
      deleted AS (DELETE FROM ${records} WHERE resource = ANY (ARRAY(SELECT resource FROM matched WHERE next IS NULL AND expected IS NOT NULL))),
      written AS (
        SELECT m.*, w.expires_at, w.logged FROM matched m LEFT JOIN (TABLE updated UNION ALL TABLE inserted) w ON w.resource = m.resource
        WHERE w.resource IS NOT NULL OR next IS NULL
      ),
      appended AS (
        INSERT INTO ${history} SELECT resource, logged - added + n, entry
        FROM written, jsonb_array_elements_text(log) WITH ORDINALITY e (entry, n) WHERE next IS NOT NULL
      ),
      trimmed AS (
        DELETE FROM ${history} WHERE ctid = ANY (ARRAY(
          SELECT old.ctid FROM written w, LATERAL (
            SELECT ctid FROM ${history} h WHERE h.resource = w.resource AND h.position <= w.logged - w.keep OFFSET 0) old
          WHERE w.added > 0))
      )
      SELECT w.position IS NOT NULL AS swapped, CASE WHEN w.position IS NULL THEN s.body ELSE w.next END AS body,
             greatest(0, ${msUntil('CASE WHEN w.position IS NULL THEN s.expires_at ELSE w.expires_at END')}) AS "expiresIn"
      FROM ask LEFT JOIN written w USING (position) LEFT JOIN stored s ON s.resource = ask.resource ORDER BY ask.position`,

    logs: `
      SELECT ARRAY(SELECT entry FROM ${history} h WHERE h.resource = a.resource ORDER BY h.position DESC LIMIT a.most) AS entries
      FROM unnest($1::text[], $2::int[]) WITH ORDINALITY a (resource, most, position) ORDER BY position`,

    recordKeys: `SELECT resource FROM ${records} WHERE starts_with(resource, $1)`,

    diagnose: `
      SELECT current_setting('server_version') AS version, current_setting('fsync')::boolean AS fsync,
             current_setting('synchronous_commit') <> 'off' AS durable, current_setting('synchronous_standby_names') <> '' AS synchronous,
             (SELECT count(*)::int FROM pg_stat_replication) AS replicas`,
  };
}
