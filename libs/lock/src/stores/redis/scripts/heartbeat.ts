import { CHANGE_FEED_KEY, FORMAT_VERSION, FOUNDING_GRACE, MAX_GRACE, MIN_GRACE } from '../../lock-store.js';
import { LEASE_HELPERS } from './lease-helpers.js';
import { RECORD_HELPERS } from './record-helpers.js';
import { defineScript, lua } from './script.js';
import { SHARD_HELPERS } from './shard-helpers.js';
import { SWEEP_HELPERS } from './sweep.js';

/** Names the script's reply. It has only the format, if that is not ours. */
export function parseHeartbeat(reply: string[]) {
  const [
    format,
    micros,
    epoch,
    graceLeft,
    beats,
    obstacle,
    feedVersion,
    hasMoreToSweep,
    wasQuiet,
    renewed,
    facts,
  ] = reply;
  return {
    format,
    now: Number(micros) / 1000,
    epoch,
    grace: Number(graceLeft),
    beats: Number(beats),
    /** Why a write that adds data fails, or empty. */
    obstacle,
    feedVersion,
    hasMoreToSweep: hasMoreToSweep === '1',
    /** For a new instance: the others are idle, and have been asked to look at the data. */
    wasQuiet: wasQuiet === 'quiet',
    renewed: renewed === 'renewed',
    /** As `SERVER_FACTS` gives them. */
    facts,
  };
}

const FACT_HELPERS = lua`
local function factsOf(info)
  local facts = { string.match(info, 'run_id:%w+') }
  for replica in string.gmatch(info, 'slave%d+:[^\r\n]*') do facts[#facts + 1] = replica end
  facts[#facts + 1] = string.match(info, 'master_repl_offset:%d+')
  return table.concat(facts, '\n')
end
`;

/** Returns the lines of INFO that say which server this is and what replicas it has. */
export const SERVER_FACTS = defineScript([SHARD_HELPERS, FACT_HELPERS], 'return factsOf(checkServer())');

/** Looks for lost data, keeps the epoch and the grace period as docs/architecture.md lists them, and sweeps. */
export const HEARTBEAT = defineScript(
  [SHARD_HELPERS, LEASE_HELPERS, RECORD_HELPERS, SWEEP_HELPERS, FACT_HELPERS],
  lua`
local FORMAT = '${FORMAT_VERSION}'
local FOUNDING_GRACE, MIN_GRACE, MAX_GRACE = ${FOUNDING_GRACE}, ${MIN_GRACE}, ${MAX_GRACE}
local QUIET_AFTER = 1000
local hashKeys = { unpack(KEYS, 2) } -- the records, and on a quorum the promises
local callersEpoch = tonumber(knownEpoch) -- nil for a new instance
local fullGrace, isRestoring, forceNewEpoch = tonumber(ARGV[3]), ARGV[4] ~= '', ARGV[5] ~= ''
local fleetChannel, echoChannel = ARGV[6], ARGV[7]
local renewName, renewMarker, renewTtl = ARGV[8], ARGV[9], ARGV[10] -- the name is empty if there is nothing to renew

local function integer(number)
  return string.format('%d', number)
end

local function get(field)
  return tonumber(redis.call('HGET', leasesKey, field)) or 0
end

local function set(field, number)
  if get(field) ~= number then redis.call('HSET', leasesKey, field, integer(number)) end
end

local function hasLostData(epoch)
  if epoch == 0 or epoch < (callersEpoch or 0) then return true end
  if epoch == callersEpoch and (forceNewEpoch or wentBackwards(get('.beats'), get('.token'))) then return true end
  for _, hashKey in ipairs(hashKeys) do
    if wasEvicted(hashKey) then return true end
  end
  return false
end

-- An empty store may be new. But if its server has only just started, older instances may still be redialling.
local function firstGrace(wasEmpty, info)
  if callersEpoch or not wasEmpty then return fullGrace end
  local uptime = tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) or MAX_GRACE
  return math.max(FOUNDING_GRACE, fullGrace - uptime * 1000)
end

-- The end of the grace period in an epoch that goes on.
local function laterGraceEnd(graceEnd, epoch, now)
  -- The clock has stepped back. An instance that saw it before will begin a new epoch.
  if graceEnd > now + MAX_GRACE then return now end
  -- The caller shows that the store is not new: it was reset, and gets the full period.
  if callersEpoch and callersEpoch ~= epoch then
    return math.max(graceEnd, math.min(math.floor(epoch / 1000), now) + fullGrace)
  end
  if isRestoring and graceEnd > now then return math.max(graceEnd, now + MIN_GRACE) end
  return graceEnd
end

local timeError = redis.pcall('TIME').err
if timeError then return redis.error_reply('NOTIME ' .. timeError) end
local format = redis.call('HGET', leasesKey, '.format')
if format and format ~= FORMAT then return { format } end

-- Out of memory, Redis refuses a script's first write if that could add data, as a grant does.
local written = redis.pcall('HSET', leasesKey, '.format', FORMAT)
local obstacle = type(written) == 'table' and written.err or ''
requirePrimary()
local info = checkServer()
local now, micros = serverTime()

local epoch = get('.epoch')
local graceEndBefore = math.max(get('.grace'), get('.graceEnd'))
local graceEnd
if hasLostData(epoch) then
  -- Epochs grow, whatever the clock does, so that an old one is known for what it is.
  epoch = math.max(micros, epoch + 1, (callersEpoch or 0) + 1)
  graceEnd = now + firstGrace(not format, info)
  -- One long value keeps the hash a real hash table: in its compact form every lookup is a scan.
  redis.call('HSET', leasesKey, '.format', FORMAT, '.epoch', integer(epoch), '.padding', string.rep('-', 200))
  redis.pcall('PUBLISH', fleetChannel, '')
else
  graceEnd = laterGraceEnd(graceEndBefore, epoch, now)
end
for _, hashKey in ipairs(hashKeys) do markHash(hashKey) end

local isReopened = graceEnd > now and graceEndBefore <= now
if isReopened or get('.survivedIn') ~= epoch then
  set('.survived', get('.token'))
  set('.survivedIn', epoch)
end
set('.graceEnd', graceEnd)
-- Version 0.1.0 ends a grace period that is more than MIN_GRACE away, so this field follows the real end in steps.
set('.grace', math.min(graceEnd, now + MIN_GRACE))

-- A new instance cannot tell that an old copy was put back, so it must not hide that from those who can.
local wasQuiet = not callersEpoch and graceEnd <= now and math.abs(now - get('.beatAt')) > QUIET_AFTER
if wasQuiet then redis.pcall('PUBLISH', fleetChannel, '') end
if callersEpoch then
  set('.beats', get('.beats') + 1)
  set('.beatAt', now)
end

local isRenewed = renewName ~= '' and renewRecord(hashKeys[1], renewName, renewMarker, now + renewTtl)
if echoChannel ~= '' then redis.pcall('PUBLISH', echoChannel, '') end
local maySweep = callersEpoch and graceEnd <= now and now <= tonumber(deadline)
local hasMoreToSweep = maySweep and sweepPage(now) or 0
-- The start of the record has its count of changes, or on a quorum its ballot.
local feed = redis.pcall('HGET', hashKeys[1], '${CHANGE_FEED_KEY}')
local feedVersion = type(feed) == 'string' and string.sub(feed, STAMP_LENGTH, 64) or ''

return {
  FORMAT, integer(micros), integer(epoch), integer(graceEnd - now), integer(get('.beats')), obstacle, feedVersion,
  integer(hasMoreToSweep), wasQuiet and 'quiet' or '', isRenewed and 'renewed' or '', factsOf(info),
}
`,
);
