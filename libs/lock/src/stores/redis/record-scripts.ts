import { script } from './script.js';

/** KEYS: leases, records. ARGV from 3: the names. Returns time left and body for each. */
export const READ = script(`
local reply = {}
for i, value in ipairs(call('HMGET', KEYS[2], unpack(ARGV, 3))) do
  local ends, body = unstamp(value)
  reply[i] = { math.max(0, ends - now), body or '' }
end
return reply
`);

export const APPEND = `
local function append(key, entries, keep)
  if entries == '' then return end
  redis.pcall('LPUSH', key, unpack(cjson.decode(entries)))
  redis.pcall('LTRIM', key, 0, keep - 1)
end
`;

/**
 * KEYS: leases, records, each record's log. ARGV[3]: set when restoring; then for each record its key, expected and
 * next body, TTL, log entries as JSON, and how many to keep. Returns the time left, with the body if it was not swapped.
 */
export const SWAP = script(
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

/** KEYS: leases, the logs. ARGV from 3: how many entries of each. */
export const LOGS = script(`
local reply = {}
for i = 2, #KEYS do
  local entries = redis.pcall('LRANGE', KEYS[i], 0, ARGV[i + 1] - 1)
  reply[i - 1] = entries.err and {} or entries
end
return reply
`);
