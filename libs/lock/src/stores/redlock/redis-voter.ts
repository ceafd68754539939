import { RedisStore } from '../redis/redis.store.js';
import { APPEND } from '../redis/record-scripts.js';
import { script } from '../redis/script.js';
import type { Proposal, Vote, Voter } from './voter.js';

/**
 * KEYS: leases, records, promises, each record's log. ARGV from 3, for each record: its key, the ballot, the value as
 * JSON, a TTL and how many log entries to keep. A stored record is its expiry, its ballot and its value.
 */
const VOTE = script(
  APPEND,
  `
local reply = {}
for i = 1, #KEYS - 3 do
  local key, ballot, value, ttl, keep = unpack(ARGV, 5 * i - 2, 5 * i + 2)
  local promised = call('HGET', KEYS[3], key) or ''
  local ends, stored = unstamp(call('HGET', KEYS[2], key))
  if ballot ~= '' and ballot >= promised then
    promised = ballot
    call('HSET', KEYS[3], key, ballot)
    if value ~= '' then
      local taken, again = cjson.decode(value), stored and sub(stored, #ballot + 2) == value
      ends, stored = now + ttl, ballot .. ' ' .. value
      call('HSET', KEYS[2], key, stamp(ends) .. stored)
      if taken.body == cjson.null then
        call('DEL', KEYS[i + 3])
      elseif taken.earlier[1] and not again then
        append(KEYS[i + 3], keep, unpack(taken.earlier))
      end
    end
  end
  reply[i] = { promised, stored or '', math.max(0, ends - now), graceUntil - now }
end
return reply
`,
);

export class RedisVoter extends RedisStore implements Voter {
  override async heartbeat() {
    const beat = await super.heartbeat();
    // The other nodes are this one's copies.
    this.hasReplicas = false;
    return beat;
  }

  async vote(proposals: Proposal[]): Promise<Vote[]> {
    const keys = [this.records, `${this.base}promises`, ...proposals.map(({ key }) => this.logKey(key))];
    const args = proposals.flatMap(({ key, ballot, value, ttl = 0, keep = 0 }) => [
      key,
      ballot,
      value ? JSON.stringify(value) : '',
      ttl,
      keep,
    ]);
    const reply = await this.run<[string, string, number, number][]>(VOTE, keys, args);
    return reply.map(([promised, stored, expiresIn, grace]) => {
      const space = stored.indexOf(' ');
      return {
        promised,
        accepted: stored.slice(0, space),
        value: stored ? JSON.parse(stored.slice(space + 1)) : { body: null, log: [], earlier: [] },
        expiresIn,
        recovering: grace > 0,
      };
    });
  }
}
