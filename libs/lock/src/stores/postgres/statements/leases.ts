import { WAITER_TTL } from '../../lock-store.js';
import type { TableNames } from '../schema.js';
import { currentShard, timeLeft, WAKE_CHANNEL } from './shard.js';

/** A release that is lost in a crash only leaves a lease to expire. If that is soon, it need not wait for the disk. */
const commitLazilyIfSoon = (expiry: string) =>
  `CASE WHEN ${expiry} <= clock_timestamp() + interval '1 minute' THEN set_config('synchronous_commit', 'off', true) END`;

/**
 * Each operation is one statement, so none needs a session, and all lock rows in key order, so none deadlocks.
 * `shard` has no row unless the caller knows the current epoch, and then a statement that uses it does nothing and returns none.
 */
export function leaseStatements(tables: TableNames) {
  const { locks, waiters, tokens } = tables;
  return {
    acquire: `
    -- $1 prefix, $2 guard, $3 resources, $4 owners, $5 TTLs, $6 waiter ids or empty, $7 tickets
    WITH shard AS (SELECT FROM (${currentShard(tables)}) current WHERE NOT in_grace),
    request AS (
      SELECT resource, owner, ttl, nullif(waiter, '') AS waiter, ticket, position
      FROM shard, unnest($3::text[], $4::text[], $5::float8[], $6::text[], $7::float8[])
        WITH ORDINALITY r (resource, owner, ttl, waiter, ticket, position)
    ),
    won AS (
      INSERT INTO ${locks} AS l
      SELECT DISTINCT ON (resource COLLATE "C")
        resource, owner, clock_timestamp(), clock_timestamp() + ttl * interval '1 millisecond'
      FROM request
      WHERE NOT EXISTS ( -- a live waiter ahead of this request
        SELECT FROM ${waiters} w
        WHERE w.resource = request.resource AND w.expires_at > clock_timestamp()
          AND w.waiter IS DISTINCT FROM request.waiter
          AND (request.waiter IS NULL OR (w.ticket, w.waiter) < (request.ticket, request.waiter)))
      ORDER BY resource COLLATE "C", position
      ON CONFLICT (resource) DO UPDATE
        -- From the clock again: after a wait for the row, the expiry computed above may have passed.
        -- In seconds: the length of an interval's days depends on the session's time zone.
        SET locked_by = EXCLUDED.locked_by, locked_at = clock_timestamp(),
            expires_at = clock_timestamp() + extract(epoch FROM EXCLUDED.expires_at - EXCLUDED.locked_at) * interval '1 second'
        WHERE l.expires_at <= clock_timestamp() OR l.locked_by = EXCLUDED.locked_by
      -- The token is drawn once the row is won: drawn earlier, it could be overtaken.
      RETURNING resource, locked_by AS owner, nextval('${tokens}') AS token
    ),
    answer AS (SELECT request.*, token FROM request LEFT JOIN won USING (resource, owner)),
    queued AS (
      INSERT INTO ${waiters}
      SELECT DISTINCT ON (resource, waiter)
        resource, waiter, ticket, clock_timestamp() + interval '${WAITER_TTL} milliseconds'
      FROM answer WHERE token IS NULL AND waiter IS NOT NULL ORDER BY resource, waiter
      ON CONFLICT (resource, waiter) DO UPDATE SET ticket = EXCLUDED.ticket, expires_at = EXCLUDED.expires_at
    ),
    served AS (
      DELETE FROM ${waiters} w USING answer a
      WHERE a.token IS NOT NULL AND w.resource = a.resource AND w.waiter = a.waiter
    )
    SELECT token, holder.locked_by AS owner,
           ${timeLeft('holder.expires_at')} AS "expiresIn"
    FROM answer a
    LEFT JOIN LATERAL (
      SELECT * FROM ${locks} WHERE a.token IS NULL AND resource = a.resource AND expires_at > clock_timestamp() LIMIT 1
    ) holder ON true
    ORDER BY position`,

    acquireIfNoRow: `
    -- $1 prefix, $2 guard, $3 resource, $4 owner, $5 TTL. For speed: one key that has no row and no waiter, or nothing.
    INSERT INTO ${locks}
    SELECT $3, $4, clock_timestamp(), clock_timestamp() + $5::float8 * interval '1 millisecond'
    FROM (${currentShard(tables)}) shard
    WHERE NOT in_grace AND NOT EXISTS (SELECT FROM ${waiters} WHERE resource = $3)
    -- The expiry is from before any wait for the row. That is safe, because the holder counts from before it asked.
    ON CONFLICT DO NOTHING RETURNING nextval('${tokens}') AS token`,

    releaseIfNoWaiter: `
    -- $1 resource, $2 owner, $3 how long it may wait for the row. For speed: one lease that has no waiter, or nothing.
    -- It needs no guard: an owner is never used twice, so freeing its lease is safe in any epoch.
    DELETE FROM ${locks}
    WHERE resource = $1 AND locked_by = $2 AND NOT EXISTS (SELECT FROM ${waiters} WHERE resource = $1)
      AND set_config('lock_timeout', $3, true) IS NOT NULL
    RETURNING expires_at > clock_timestamp() AS done, ${commitLazilyIfSoon('expires_at')}`,

    renew: `
    -- $1 prefix, $2 guard, $3 resources, $4 owners, $5 TTLs, $6 when those that are being restored were granted
    WITH shard AS (${currentShard(tables)}),
    request AS (
      SELECT * FROM shard, unnest($3::text[], $4::text[], $5::float8[], $6::float8[])
        WITH ORDINALITY r (resource, owner, ttl, granted_at, position)
    ),
    held AS (
      SELECT l.resource, owner, ttl FROM ${locks} l JOIN request ON l.resource = request.resource AND locked_by = owner
      WHERE l.resource = ANY ($3) AND (in_grace OR expires_at > clock_timestamp())
      ORDER BY l.resource FOR UPDATE OF l
    ),
    renewed AS (
      UPDATE ${locks} l SET expires_at = greatest(expires_at, clock_timestamp() + ttl * interval '1 millisecond')
      FROM held WHERE l.resource = ANY ($3) AND l.resource = held.resource
      RETURNING l.resource, owner
    ),
    restored AS (
      INSERT INTO ${locks} AS l
      SELECT DISTINCT ON (resource COLLATE "C")
        resource, owner, to_timestamp(coalesce(granted_at, 0) / 1000), clock_timestamp() + ttl * interval '1 millisecond'
      FROM request WHERE in_grace AND resource NOT IN (SELECT resource FROM held) ORDER BY resource COLLATE "C"
      -- A copy of the data that lagged can still have the lease of the holder before.
      ON CONFLICT (resource) DO UPDATE
        SET locked_by = EXCLUDED.locked_by, locked_at = EXCLUDED.locked_at, expires_at = EXCLUDED.expires_at
        WHERE l.locked_at < EXCLUDED.locked_at OR l.expires_at <= clock_timestamp() OR l.locked_by = EXCLUDED.locked_by
      RETURNING resource, locked_by AS owner
    )
    SELECT (resource, owner) IN (TABLE renewed UNION ALL TABLE restored) AS done FROM request ORDER BY position`,

    release: `
    -- $1 prefix, $2 guard, $3 resources, $4 owners or waiter ids
    WITH shard AS (${currentShard(tables)}),
    request AS (SELECT r.* FROM shard, unnest($3::text[], $4::text[]) WITH ORDINALITY r (resource, owner, position)),
    freed AS (
      DELETE FROM ${locks} WHERE resource = ANY (ARRAY(
        SELECT resource FROM ${locks}
        WHERE resource = ANY ($3) AND (resource, locked_by) IN (SELECT resource, owner FROM request)
        ORDER BY resource FOR UPDATE))
      RETURNING resource, locked_by AS owner, expires_at, expires_at > clock_timestamp() AS done
    ),
    left_queue AS (DELETE FROM ${waiters} w USING request WHERE w.resource = request.resource AND w.waiter = request.owner)
    SELECT coalesce(done, false) AS done, ${commitLazilyIfSoon('(SELECT max(expires_at) FROM freed)')} AS lazily, (
      -- NOTIFY takes a server-wide lock at commit, so it is sent only when someone waits.
      SELECT pg_notify('${WAKE_CHANNEL}', waiter) FROM (
        SELECT waiter FROM ${waiters} w
        WHERE w.resource = request.resource AND waiter <> request.owner AND expires_at > clock_timestamp()
        ORDER BY ticket, waiter LIMIT 1) first_waiter)
    FROM request LEFT JOIN freed USING (resource, owner) ORDER BY position`,

    someLeases: `
    -- $1 resources
    SELECT resource, locked_by AS owner, ${timeLeft('expires_at')} AS "expiresIn"
    FROM ${locks} WHERE resource = ANY ($1) AND expires_at > clock_timestamp()`,

    allLeases: `
    -- $1 and $2 the resources before and after the page, $3 its size
    SELECT resource, locked_by AS owner, ${timeLeft('expires_at')} AS "expiresIn"
    FROM ${locks} WHERE resource > $1 AND resource < $2 AND expires_at > clock_timestamp() ORDER BY resource LIMIT $3`,
  };
}
