import { asks, script } from './script.js';

/** KEYS: leases, records. ARGV from 3: the names. Returns time left and body for each. */
export const READ = script(`
local reply = {}
for i, value in ipairs(call('HMGET', KEYS[2], unpack(ARGV, 3))) do
  local ends, body = unstamp(value)
  reply[i] = { math.max(0, ends - now), body or '' }
end
return reply
`);

/** A log of the wrong type must not fail the write that it belongs to, nor its neighbours. */
export const APPEND = `
local function append(key, keep, ...)
  local length = redis.pcall('LPUSH', key, ...)
  if type(length) == 'number' and length > keep + 0 then call('LTRIM', key, 0, keep - 1) end
end
`;

/**
 * KEYS: leases, records, then the log of each record that is logged to or deleted. The columns: key, expected body,
 * next body, TTL, number of log entries, how many to keep. ARGV[5]: set when restoring; from 6: the log entries.
 * Returns the time left, with the body if it was not swapped.
 */
export const SWAP = script(
  APPEND,
  asks(6),
  `
if graceUntil > now and ARGV[5] == '' then return redis.error_reply('RECOVERING') end
local values, reply, written, log, entry = call('HMGET', KEYS[2], unpack(asks, 1, size)), {}, {}, 2, 5
for i = 1, size do
  local key, body, ttl, entries = asks[i], asks[2 * size + i], asks[3 * size + i], asks[4 * size + i] + 0
  if entries > 0 or body == '' then log, entry = log + 1, entry + entries end
  local value = written[key]
  if value == nil then value = values[i] end
  local ends, stored = unstamp(value)
  if (stored or '') ~= asks[size + i] then
    reply[i] = { math.max(0, ends - now), stored or '' }
  elseif body == '' then
    call('DEL', KEYS[log])
    written[key], reply[i] = false, 0
  else
    if ttl ~= '' then ends = now + ttl end
    if entries > 0 then append(KEYS[log], asks[5 * size + i], unpack(ARGV, entry - entries + 1, entry)) end
    written[key], reply[i] = stamp(ends) .. body, math.max(0, ends - now)
  end
end
local writes, count = {}, 0
for key, value in pairs(written) do
  if value then writes[count + 1], writes[count + 2], count = key, value, count + 2 else call('HDEL', KEYS[2], key) end
end
if count > 0 then call('HSET', KEYS[2], unpack(writes)) end
return reply
`,
);

/** KEYS: leases, the logs. ARGV from 3: how many entries of each. */
export const LOGS = script(`
local reply = {}
for i = 2, #KEYS do
  local entries = redis.pcall('LRANGE', KEYS[i], 0, ARGV[i + 1] - 1)
  reply[i - 1] = entries.err and {} or entries
end
return reply
`);
