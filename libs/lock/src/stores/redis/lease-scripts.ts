import { WAITER_TTL } from '../lock-store.js';
import { asks, CHECK_SERVER, compile, GUARD, ON_PRIMARY, readState, script, TIME } from './script.js';

/**
 * A lease is its stamp and its owner, then a line for each waiter, in order: a break, its ticket and its expiry (28
 * characters), a tab and its id. The queue stays a string, because parsing a long one would block Redis.
 * `open` leaves out the waiter that is leaving and the dead at the front, and also gives the first id and its expiry.
 * Defining a function costs time on every run, so the busy scripts do it only for a key that is contended.
 */
const LEASES = `
local match, LINE = string.match, '^\\n(%d+) (%d+)\\t([^\\n]*)()'
local function open(value, leaving)
  if not value then return 0, '', '' end
  local ends, holder, at = match(value, '^(%d*) ?([^\\n]*)()')
  ends = tonumber(ends) or 0
  if ends <= now then holder = '' end
  if leaving then
    local from, to = string.find(value .. '\\n', '\\t' .. leaving .. '\\n', at, true)
    if from then value = sub(value, 1, from - 29) .. sub(value, to) end
  end
  while true do
    local _, expiry, id, after = match(value, LINE, at)
    if not id then return ends, holder, '' end
    if expiry + 0 > now then return ends, holder, sub(value, at), id, expiry end
    at = after
  end
end
local function close(ends, holder, queue)
  return (holder ~= '' or queue ~= '') and format('%013d ', ends) .. holder .. queue
end
`;

/** Splits a queue at a waiter's place, and drops the dead that it passes. */
const SPLIT = `
local function split(queue, ticket, waiter)
  local at = 1
  while true do
    local theirs, expiry, id, after = match(queue, LINE, at)
    if not id or theirs > ticket or (theirs == ticket and id > waiter) then return sub(queue, 1, at - 1), sub(queue, at) end
    if expiry + 0 > now then at = after else queue = sub(queue, 1, at - 1) .. sub(queue, after) end
  end
end
`;

/**
 * ARGV from 5, if any request waits: the ticket and id of each. Returns the token before this batch's first; with
 * refusals, a list of that and their position, owner and time left.
 */
export const ACQUIRE = compile(
  CHECK_SERVER,
  TIME,
  asks(3),
  readState('asks, 1, size'),
  GUARD,
  `
if graceUntil > now then return redis.error_reply('RECOVERING') end
local base = token > micros and token or micros
local reply, writes, count, written, lastTtl, stamp = { base }, { '.token', format('%d', base + size), 0, 0 }, 2, {}
for i = 1, size do
  local key, owner, ttl = asks[i], asks[size + i], asks[2 * size + i]
  local value = written[key] or state[i + 3]
  if not value then
    if ttl ~= lastTtl then lastTtl, stamp = ttl, format('%013d ', now + ttl) end
    value = stamp .. owner
  else
    ${LEASES}
    ${SPLIT}
    local ticket, waiter = match(ARGV[4 + i] or '', '(%d+) (.+)')
    local ends, holder, queue, _, firstExpiry = open(value, waiter)
    local ahead, behind = queue, ''
    if waiter then
      ticket = format('%013d', ticket)
      ahead, behind = split(queue, ticket, waiter)
    end
    if holder == owner or (holder == '' and ahead == '') then
      ends, holder = now + ttl, owner
    else
      reply[#reply + 1] = { i - 1, holder, (holder == '' and firstExpiry or ends) - now }
      if waiter then queue = ahead .. format('\\n%s %013d\\t', ticket, now + ${WAITER_TTL}) .. waiter .. behind end
    end
    value = close(ends, holder, queue)
  end
  written[key], writes[count + 1], writes[count + 2], count = value, key, value, count + 2
end
-- Also when nothing was granted: on a replica this fails, so that its stale view is not taken for "held".
call('HSET', leases, unpack(writes))
return reply[2] and reply or base
`,
);

/** Returns the positions that failed, if any. */
export const RENEW = compile(
  ON_PRIMARY,
  CHECK_SERVER,
  TIME,
  asks(3),
  readState('asks, 1, size'),
  GUARD,
  LEASES,
  `
local failed, writes, count, written, lastTtl, expiry, stamp = {}, {}, 0, {}
for i = 1, size do
  local key, owner, ttl = asks[i], asks[size + i], asks[2 * size + i]
  local value = written[key] or state[i + 3]
  local ends = value and sub(value, 15) == owner and tonumber(sub(value, 1, 13))
  if ttl ~= lastTtl then lastTtl, expiry, stamp = ttl, now + ttl, format('%013d ', now + ttl) end
  if ends and ends > now and ends <= expiry then
    value = stamp .. owner
  else
    local ends, holder, queue = open(value)
    value = (holder == owner or (holder == '' and graceUntil > now)) and close(math.max(ends, expiry), owner, queue)
  end
  if value then
    written[key], writes[count + 1], writes[count + 2], count = value, key, value, count + 2
  else
    failed[#failed + 1] = i - 1
  end
end
if writes[1] then call('HSET', leases, unpack(writes)) end
return failed[1] and failed
`,
);

/** ARGV[5]: a waiter's channel, less its instance id. Returns the positions that failed, if any. Freeing one's own lease is safe in any epoch. */
export const RELEASE = compile(
  asks(2),
  `
local values, failed, freed, count = call('HMGET', leases, unpack(asks, 1, size)), {}, {}, 0
for i = 1, size do
  local key, owner, value = asks[i], asks[size + i], values[i]
  if value and sub(value, 15) == owner then
    count = count + 1
    freed[count] = key
  else
    -- Out of memory, Redis stops a script whose first write could add data, and the other releases with it.
    ${ON_PRIMARY}
    ${TIME}
    ${LEASES}
    local ends, holder, queue, first = open(call('HGET', leases, key), owner)
    if holder == owner then ends, holder = 0, '' else failed[#failed + 1] = i - 1 end
    value = close(ends, holder, queue)
    if value then call('HSET', leases, key, value) else call('HDEL', leases, key) end
    -- An ACL may deny this, and a script that fails halfway is not rolled back.
    if first and holder == '' then redis.pcall('PUBLISH', ARGV[5] .. (match(first, '^(.*)#') or ''), first) end
  end
end
if count > 0 then call('HDEL', leases, unpack(freed)) end
return failed[1] and failed
`,
);

/** ARGV from 3: the keys. Returns position, owner and time left for each that is held. */
export const HOLDERS = script(
  LEASES,
  `
local reply = {}
for i, value in ipairs(call('HMGET', leases, unpack(ARGV, 3))) do
  local ends, holder = open(value)
  if holder ~= '' then reply[#reply + 1] = { i - 1, holder, ends - now } end
end
return reply
`,
);

/** Deletes what dead holders and waiters left in a sample. Returns 1 if that was a fifth of it, so there is more. */
export const SWEEP = script(
  LEASES,
  `
local sample, dead = call('HRANDFIELD', leases, 100, 'WITHVALUES'), {}
for i = 1, #sample, 2 do
  if sub(sample[i], 1, 1) ~= '.' and not close(open(sample[i + 1])) then
    dead[#dead + 1] = sample[i]
  end
end
if dead[1] then call('HDEL', leases, unpack(dead)) end
return #dead >= 20
`,
);
