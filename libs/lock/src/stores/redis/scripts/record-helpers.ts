import { lua } from './script.js';

/** A record is a stamp and a body. Its log is a list of its own. */
export const RECORD_HELPERS = lua`
-- Returns the expiry and the body, which is empty if there is no record.
-- A value without a stamp is passed on whole, so that it stops only the job that cannot read it.
local function decodeRecord(value)
  if not value then return 0, '' end
  local expiry = tonumber(string.match(value, '^(%d%d%d%d%d%d%d%d%d%d%d%d%d) .'))
  if not expiry then return 0, value end
  return expiry, string.sub(value, STAMP_LENGTH + 1)
end

-- Makes the record's countdown last until then, if its body contains the marker.
local function renewRecord(recordsKey, name, marker, wantedExpiry)
  local expiry, body = decodeRecord(redis.call('HGET', recordsKey, name))
  if not string.find(body, marker, 1, true) then return false end
  redis.call('HSET', recordsKey, name, stamp(math.max(expiry, wantedExpiry)) .. body)
  return true
end

-- A hash that has content gets a mark, and the leases get a note of that, which shows if the hash alone is evicted.
local function noteOf(hashKey)
  return '.has-' .. string.match(hashKey, '[^:]*$')
end

local function wasEvicted(hashKey)
  return not redis.call('HGET', hashKey, '.mark') and redis.call('HGET', leasesKey, noteOf(hashKey))
end

local function markHash(hashKey)
  if redis.call('HGET', hashKey, '.mark') then return end
  local cursor, fields = unpack(redis.call('HSCAN', hashKey, 0, 'COUNT', 1))
  if cursor == '0' and #fields == 0 then return redis.call('HDEL', leasesKey, noteOf(hashKey)) end
  redis.call('HSET', hashKey, '.mark', 1)
  redis.call('HSET', leasesKey, noteOf(hashKey), 1)
end

local function requireHash(hashKey)
  if wasEvicted(hashKey) then endEpoch() end
end

-- A log of the wrong type must not fail the write that it belongs to, nor the rest of the batch.
local function appendToLog(logKey, keep, ...)
  local length = redis.pcall('LPUSH', logKey, ...)
  if type(length) == 'number' and length > keep then redis.pcall('LTRIM', logKey, 0, keep - 1) end
end
`;
