import { createHash } from 'node:crypto';
import { FORMAT_VERSION, FOUNDING_GRACE, GRACE, WAITER_TTL } from '../lock-store.js';

export interface Script {
  lua: string;
  sha: string;
}

const LOCALS = `local call, sub, format, KEYS, ARGV, meta = redis.call, string.sub, string.format, KEYS, ARGV, KEYS[1]`;

/**
 * Starts a script. KEYS[1] is the shard's meta hash, ARGV[1] the epoch that the caller knows, and
 * ARGV[2] is set when this may be another server than before.
 */
const PRELUDE = `
local info = ''
if ARGV[2] ~= '' then
  for _, section in ipairs({ 'server', 'replication' }) do
    local text = redis.pcall('INFO', section)
    if type(text) == 'string' then info = info .. text end
  end
  local server, known = info:match('run_id:(%x+)'), call('HGET', meta, 'server')
  if server and server ~= known then
    -- Data written on another server may have arrived here incomplete.
    if known then call('HDEL', meta, 'epoch') end
    call('HSET', meta, 'server', server)
  end
end
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local state = call('HMGET', meta, 'epoch', 'grace', 'token')
local graceUntil, token = tonumber(state[2]) or 0, tonumber(state[3]) or 0
`;

/** A write that changes nothing: on a replica it fails, where a read would give a stale answer. */
const ON_PRIMARY = `call('HDEL', meta, '')`;

const GUARD = `
if state[1] ~= ARGV[1] then return redis.error_reply('RECOVERING') end
`;

/** Values in the shard's hashes are a 13-digit expiry, a space, and the rest. */
export const STAMPS = `
local function stamp(ends) return format('%013d ', ends) end
local function unstamp(value)
  if not value then return 0, false end
  return tonumber(sub(value, 1, 13)), sub(value, 15)
end
`;

/** KEYS[3] holds each key's queue: a JSON list of [id, ticket, expiry]. */
const QUEUES = `
local function requeue(key, leaving, joining)
  local _, text = unstamp(call('HGET', KEYS[3], key))
  local queue, first = { joining }, joining
  for _, place in ipairs(text and cjson.decode(text) or {}) do
    if place[1] ~= leaving and place[3] > now then
      queue[#queue + 1] = place
      if not first or place[2] < first[2] or (place[2] == first[2] and place[1] < first[1]) then first = place end
    end
  end
  if first then call('HSET', KEYS[3], key, stamp(now + ${WAITER_TTL}) .. cjson.encode(queue))
  elseif text then call('HDEL', KEYS[3], key) end
  return first
end
local queued = call('EXISTS', KEYS[3]) == 1
`;

const compile = (...parts: string[]): Script => {
  const lua = [LOCALS, ...parts].join('\n');
  return { lua, sha: createHash('sha1').update(lua).digest('hex') };
};

export const script = (...parts: string[]): Script => compile(ON_PRIMARY, PRELUDE, GUARD, ...parts);

/** KEYS: meta, held, waiting. */
export const HEARTBEAT = compile(
  ON_PRIMARY,
  PRELUDE,
  STAMPS,
  `
local stored = call('HGET', meta, 'format')
if stored and stored ~= '${FORMAT_VERSION}' then return { stored } end
local epoch, before = state[1], graceUntil
if not epoch then
  epoch = format('%d', micros)
  graceUntil = now + (stored and ${GRACE} or ${FOUNDING_GRACE})
  call('HSET', meta, 'format', ${FORMAT_VERSION}, 'epoch', epoch)
end
if ARGV[1] ~= '' and ARGV[1] ~= epoch then graceUntil = math.max(graceUntil, math.floor(epoch / 1000) + ${GRACE}) end
-- Further off than a whole grace period: the clock has stepped back.
if graceUntil > now + ${GRACE} then graceUntil = now end
if graceUntil ~= before then call('HSET', meta, 'grace', format('%d', graceUntil)) end

-- One long value keeps the hash a real hash table: in its compact form every lookup is a scan.
call('HSETNX', KEYS[2], '', '9999999999999 ' .. string.rep('-', 200))
-- Sweep out what dead holders and waiters left behind.
for hash = 2, 3 do
  local sample = call('HRANDFIELD', KEYS[hash], 200, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if unstamp(sample[i + 1]) <= now then call('HDEL', KEYS[hash], sample[i]) end
  end
end
local _, replicas = info:gsub('state=online', '')
return { '${FORMAT_VERSION}', micros, epoch, graceUntil - now, replicas, info:match('run_id:(%x+)') or '' }
`,
);

/**
 * KEYS: meta, held, waiting, the locks. ARGV from 3: the waiters, and the owner and TTL of each lock, as JSON.
 * Returns the token before the first of this batch, then position, owner and time left for each refusal.
 * The held hash has no TTL, so it still says who holds a lock whose key was evicted.
 */
export const ACQUIRE = compile(
  PRELUDE,
  GUARD,
  STAMPS,
  QUEUES,
  `
if graceUntil > now then return redis.error_reply('RECOVERING') end
local waiters = ARGV[3] ~= '' and cjson.decode(ARGV[3])
local asks, held = cjson.decode(ARGV[4]), call('HMGET', KEYS[2], unpack(KEYS, 4))
local base = math.max(token, micros)
local reply, granted, count, lastTtl, expiry = { base }, {}, 0
for i = 1, #held do
  local key, owner, ttl = KEYS[i + 3], asks[2 * i - 1], asks[2 * i]
  local waiter, ends, holder, first = waiters and waiters[i], 0
  if held[i] then
    ends, holder = unstamp(held[i])
    if ends <= now then holder = nil end
  end
  if waiter then
    queued = true
    first = requeue(key, waiter[1], { waiter[1], waiter[2], now + ${WAITER_TTL} })
  elseif queued then
    first = requeue(key)
  end

  local won
  if holder == owner then
    won = call('SET', key, owner, 'PX', ttl)
  elseif not holder and first and not (waiter and waiter[1] == first[1]) then
    ends = first[3]
  elseif not holder then
    won = call('SET', key, owner, 'NX', 'PX', ttl)
    if not won then holder, ends = call('MGET', key)[1], now + call('PTTL', key) end
  end

  if won then
    if ttl ~= lastTtl then lastTtl, expiry = ttl, stamp(now + ttl) end
    granted[count + 1], granted[count + 2], count = key, expiry .. owner, count + 2
    if waiter then requeue(key, waiter[1]) end
  else
    reply[#reply + 1] = { i - 1, holder or '', ends - now }
  end
end
if count > 0 then call('HSET', KEYS[2], unpack(granted)) end
-- Also when nothing was granted: on a replica this fails, so that its stale view is not taken for "held".
call('HSET', meta, 'token', format('%d', base + #held))
return reply
`,
);

/** KEYS: meta, held, the locks. ARGV[3]: the owner and TTL of each lock, as JSON. Returns the positions that failed. */
export const RENEW = script(
  STAMPS,
  `
local owners, held = call('MGET', unpack(KEYS, 3)), call('HMGET', KEYS[2], unpack(KEYS, 3))
local asks, failed, renewed = cjson.decode(ARGV[3]), {}, {}
for i = 1, #owners do
  local key, owner, ttl = KEYS[i + 2], asks[2 * i - 1], asks[2 * i]
  local ends, holder = unstamp(held[i])
  local putBack = not owners[i] and graceUntil > now and (ends <= now or holder == owner)
  if owners[i] ~= owner and not putBack then
    failed[#failed + 1] = i - 1
  elseif putBack or now + ttl > ends then
    call('SET', key, owner, 'PX', ttl)
    renewed[#renewed + 1] = key
    renewed[#renewed + 1] = stamp(math.max(ends, now + ttl)) .. owner
  end
end
if renewed[1] then call('HSET', KEYS[2], unpack(renewed)) end
return failed
`,
);

/**
 * KEYS: meta, held, waiting, the locks. ARGV from 3: the channel, and the owners as JSON. Returns the positions that
 * failed. It needs no prelude: freeing one's own lock is safe in any epoch.
 */
export const RELEASE = compile(
  STAMPS,
  'local now',
  QUEUES,
  `
if queued then
  local time = call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end
local asks, owners = cjson.decode(ARGV[4]), call('MGET', unpack(KEYS, 4))
local failed, freed, count = {}, {}, 0
for i = 1, #owners do
  local key, owner = KEYS[i + 3], asks[i]
  if owners[i] == owner then
    count = count + 1
    freed[count] = key
  else
    failed[#failed + 1] = i - 1
    if select(2, unstamp(call('HGET', KEYS[2], key))) == owner then call('HDEL', KEYS[2], key) end
  end
  local first = queued and requeue(key, owner)
  -- An ACL may deny this, and a script that fails halfway is not rolled back.
  if first and (owners[i] == owner or not owners[i]) then redis.pcall('PUBLISH', ARGV[3], first[1]) end
end
if count > 0 then
  call('DEL', unpack(freed))
  call('HDEL', KEYS[2], unpack(freed))
end
return failed
`,
);

/** KEYS: meta. ARGV[3]: the floor. */
export const RAISE_TOKENS = script(`
if tonumber(ARGV[3]) > token then call('HSET', meta, 'token', ARGV[3]) end
`);

/** KEYS: meta, a hash, then fields that are key names. ARGV from 3: other fields. Returns time left and value for each. */
export const READ = script(
  STAMPS,
  `
local values = KEYS[3] and call('HMGET', KEYS[2], unpack(KEYS, 3)) or call('HMGET', KEYS[2], unpack(ARGV, 3))
local reply = {}
for i = 1, #values do
  local ends, value = unstamp(values[i])
  reply[i] = { math.max(0, ends - now), value or '' }
end
return reply
`,
);

/** KEYS: meta, a hash. ARGV[3]: a cursor. Returns the next cursor, the name of the hash, and fields. */
export const SCAN = script(`
local page = call('HSCAN', KEYS[2], ARGV[3], 'COUNT', 500)
local fields = {}
for i = 1, #page[2], 2 do
  if page[2][i] ~= '' then fields[#fields + 1] = page[2][i] end
end
return { page[1], KEYS[2], fields }
`);

export const APPEND = `
local function append(key, entries, keep)
  if entries == '' then return end
  redis.pcall('LPUSH', key, unpack(cjson.decode(entries)))
  redis.pcall('LTRIM', key, 0, keep - 1)
end
`;

/**
 * KEYS: meta, records, each record's log. ARGV[3]: set when restoring; then for each record its key, expected and
 * next body, TTL, log entries as JSON, and how many to keep. Returns the time left, with the body if it was not swapped.
 */
export const SWAP = script(
  STAMPS,
  APPEND,
  `
if graceUntil > now and ARGV[3] == '' then return redis.error_reply('RECOVERING') end
local reply = {}
for i = 1, #KEYS - 2 do
  local key, expected, body, ttl, entries, keep = unpack(ARGV, 6 * i - 2, 6 * i + 3)
  local ends, stored = unstamp(call('HGET', KEYS[2], key))
  if (stored or '') ~= expected then
    reply[i] = { math.max(0, ends - now), stored or '' }
  elseif body == '' then
    call('HDEL', KEYS[2], key)
    call('DEL', KEYS[i + 2])
    reply[i] = 0
  else
    if ttl ~= '' then ends = now + ttl end
    call('HSET', KEYS[2], key, stamp(ends) .. body)
    append(KEYS[i + 2], entries, keep)
    reply[i] = math.max(0, ends - now)
  end
end
return reply
`,
);

/** KEYS: meta, the logs. ARGV from 3: how many entries of each. */
export const LOGS = script(`
local reply = {}
for i = 2, #KEYS do
  local entries = redis.pcall('LRANGE', KEYS[i], 0, ARGV[i + 1] - 1)
  reply[i - 1] = entries.err and {} or entries
end
return reply
`);
