import { createHash } from 'node:crypto';

export interface Script {
  lua: string;
  sha: string;
}

/** KEYS[1] is always the shard's hash of leases. Its fields that start with a dot are the shard's own state. */
export function compile(...parts: string[]): Script {
  const lua = [
    'local call, sub, format, ARGV, leases = redis.call, string.sub, string.format, ARGV, KEYS[1]',
    ...parts,
  ].join('\n');
  return { lua, sha: createHash('sha1').update(lua).digest('hex') };
}

/** A write that changes nothing: on a replica it fails, where a read would give a stale answer. */
export const ON_PRIMARY = `call('HDEL', leases, '.')`;

/** ARGV[2] is set when this may be another server than before. */
export const CHECK_SERVER = `
local info = ''
if ARGV[2] ~= '' then
  for _, section in ipairs({ 'server', 'replication' }) do
    local text = redis.pcall('INFO', section)
    if type(text) == 'string' then info = info .. text end
  end
  local server, known = info:match('run_id:(%x+)'), call('HGET', leases, '.server')
  if server and server ~= known then
    -- Data written on another server may have arrived here incomplete.
    if known then call('HDEL', leases, '.epoch') end
    call('HSET', leases, '.server', server)
  end
end
`;

export const TIME = `
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = (micros - micros % 1000) / 1000
`;

/** Reads the shard's state, and with it the given fields from `state[4]` on. */
export const readState = (fields = '') => `
local state = call('HMGET', leases, '.epoch', '.grace', '.token'${fields && `, unpack(${fields})`})
local graceUntil, token = (state[2] or 0) + 0, (state[3] or 0) + 0
`;

/** ARGV[1] is the epoch that the caller knows. */
export const GUARD = `if state[1] ~= ARGV[1] then return redis.error_reply('RECOVERING') end`;

/** ARGV[3] is the count and ARGV[4] the columns, each field ending in NUL: far cheaper than an argument for each. */
export const asks = (columns: number) => `
local size = ARGV[3] + 0
local asks = { struct.unpack(string.rep('s', size * ${columns}), ARGV[4]) }
`;

/** Leases and records start with a 13-digit expiry and a space. */
const STAMPS = `
local function stamp(ends) return format('%013d ', ends) end
local function unstamp(value)
  if not value then return 0, false end
  return tonumber(sub(value, 1, 13)), sub(value, 15)
end
`;

export const script = (...parts: string[]): Script =>
  compile(ON_PRIMARY, CHECK_SERVER, TIME, readState(), GUARD, STAMPS, ...parts);
