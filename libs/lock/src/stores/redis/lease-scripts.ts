import { WAITER_TTL } from '../lock-store.js';
import { asks, CHECK_SERVER, compile, GUARD, ON_PRIMARY, readState, script, TIME } from './script.js';

/**
 * A lease is its stamp and its owner, then a line for each waiter, in order: its ticket, its expiry and its id.
 * `open` leaves out what has expired and the waiter that is leaving; `close` gives false if nothing is left.
 * Defining a function costs time on every run, so the busy scripts do it only for a key that is contended.
 */
const LEASES = `
local function open(value, leaving)
  if not value then return 0, '', {} end
  local ends, holder, lines = string.match(value, '^(%d*) ?([^\\n]*)(.*)')
  local queue = {}
  for ticket, expiry, id in string.gmatch(lines, '\\n(%d+) (%d+) ([^\\n]+)') do
    if id ~= leaving and expiry + 0 > now then queue[#queue + 1] = { ticket, expiry, id } end
  end
  ends = tonumber(ends) or 0
  return ends, ends > now and holder or '', queue
end
local function close(ends, holder, queue)
  if holder == '' and not queue[1] then return false end
  local value = format('%013d ', ends) .. holder
  for _, place in ipairs(queue) do value = value .. '\\n' .. table.concat(place, ' ') end
  return value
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
    local ticket, waiter = string.match(ARGV[4 + i] or '', '(%d+) (.+)')
    local ends, holder, queue = open(value, waiter)
    local position = #queue + 1
    while waiter and position > 1 do
      local before = queue[position - 1]
      if before[1] + 0 < ticket + 0 or (before[1] == ticket and before[3] < waiter) then break end
      position = position - 1
    end
    if holder == owner or (holder == '' and position == 1) then
      ends, holder = now + ttl, owner
    else
      reply[#reply + 1] = { i - 1, holder, (holder == '' and queue[1][2] or ends) - now }
      if waiter then table.insert(queue, position, { ticket, format('%d', now + ${WAITER_TTL}), waiter }) end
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
    ${TIME}
    ${LEASES}
    local ends, holder, queue = open(call('HGET', leases, key), owner)
    if holder == owner then ends, holder = 0, '' else failed[#failed + 1] = i - 1 end
    value = close(ends, holder, queue)
    if value then call('HSET', leases, key, value) else call('HDEL', leases, key) end
    -- An ACL may deny this, and a script that fails halfway is not rolled back.
    local first = holder == '' and queue[1] and queue[1][3]
    if first then redis.pcall('PUBLISH', ARGV[5] .. (string.match(first, '^(.*)#') or ''), first) end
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
