import { RECORD_HELPERS } from './record-helpers.js';
import { defineScript, lua } from './script.js';
import { SHARD_HELPERS } from './shard-helpers.js';

/** Restarts the countdown of each record that contains its marker. Returns the positions of the others. */
export const RENEW_RECORDS = defineScript(
  [SHARD_HELPERS, RECORD_HELPERS],
  lua`
local recordsKey, count = KEYS[2], tonumber(ARGV[3])
local names, markers, ttls = column(ARGV[4], count), column(ARGV[5], count), column(ARGV[6], count)

requirePrimary()
requireEpoch()
requireHash(recordsKey)
local now = readClock()

local failed = {}
for i = 1, count do
  if not renewRecord(recordsKey, names[i], markers[i], now + ttls[i]) then failed[#failed + 1] = i - 1 end
end
return failed
`,
);
