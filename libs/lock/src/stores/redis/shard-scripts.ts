import { FORMAT_VERSION, FOUNDING_GRACE, GRACE } from '../lock-store.js';
import { CHECK_SERVER, compile, ON_PRIMARY, readState, script, TIME } from './script.js';

export const HEARTBEAT = compile(
  ON_PRIMARY,
  CHECK_SERVER,
  TIME,
  readState(),
  `
local stored = call('HGET', leases, '.format')
if stored and stored ~= '${FORMAT_VERSION}' then return { stored } end
local epoch, before = state[1], graceUntil
if not epoch then
  epoch = format('%d', micros)
  graceUntil = now + (stored and ${GRACE} or ${FOUNDING_GRACE})
  -- One long value keeps the hash a real hash table: in its compact form every lookup is a scan.
  call('HSET', leases, '.format', ${FORMAT_VERSION}, '.epoch', epoch, '.padding', string.rep('-', 200))
end
if ARGV[1] ~= '' and ARGV[1] ~= epoch then graceUntil = math.max(graceUntil, math.floor(epoch / 1000) + ${GRACE}) end
-- Further off than a whole grace period: the clock has stepped back.
if graceUntil > now + ${GRACE} then graceUntil = now end
if graceUntil ~= before then call('HSET', leases, '.grace', format('%d', graceUntil)) end
local _, replicas = info:gsub('state=online', '')
return { '${FORMAT_VERSION}', micros, epoch, graceUntil - now, replicas, info:match('run_id:(%x+)') or '' }
`,
);

/** ARGV[3]: the floor. */
export const RAISE_TOKENS = script(`
if tonumber(ARGV[3]) > token then call('HSET', leases, '.token', ARGV[3]) end
`);

/** KEYS[2]: a hash. ARGV[3]: a cursor. Returns the next cursor and the names found. */
export const SCAN = script(`
local page = call('HSCAN', KEYS[2], ARGV[3], 'COUNT', 500)
local names = {}
for i = 1, #page[2], 2 do
  if sub(page[2][i], 1, 1) ~= '.' then names[#names + 1] = page[2][i] end
end
return { page[1], names }
`);
