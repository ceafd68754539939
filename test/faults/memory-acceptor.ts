import { recovering } from '../../libs/lock/src/stores/client/failure.js';
import { MemoryStore } from '../../libs/lock/src/stores/drivers/memory.js';
import { SimulatedData } from '../support/simulated-data.js';

/** What one server of a simulated quorum holds. */
export class MemoryNode {
  private slots = new Map();

  constructor(clock) {
    this.data = new SimulatedData(clock);
  }

  slot(key) {
    const empty = {
      promised: '',
      accepted: '',
      value: { body: null, log: [], earlier: [] },
      expiry: 0,
      log: [],
    };
    if (!this.slots.has(key)) this.slots.set(key, empty);
    return this.slots.get(key);
  }

  /** Loses its leases, records, promises and logs, as a server that restarts empty does. */
  reset() {
    this.data.reset();
    this.slots.clear();
  }
}

/** One client of such a node. It does what the scripts of RedisAcceptor do. */
export class MemoryAcceptor extends MemoryStore {
  server = '';

  constructor(node, clock) {
    super(node.data, clock);
    this.node = node;
  }

  async vote(proposals) {
    const { now, inGrace } = await this.epoch.read([]);
    return proposals.map(({ key, ballot, expected, value, ttl }) => {
      const slot = this.node.slot(key);
      if (ballot && ballot >= slot.promised && (expected === undefined || expected === slot.value.body)) {
        slot.promised = ballot;
        if (value) {
          Object.assign(slot, {
            accepted: ballot,
            value,
            expiry: now + ttl,
            log: [...slot.log, ...value.earlier],
          });
        }
      }
      return {
        ...slot,
        expiresIn: Math.max(0, slot.expiry - now),
        recovering: inGrace,
      };
    });
  }

  async renewAccepted(requests) {
    const { now, inGrace } = await this.epoch.read([]);
    if (inGrace) throw recovering();
    return requests.map(({ key, marker, ttl }) => {
      const slot = this.node.slot(key);
      if (slot.promised !== slot.accepted || !slot.value.body?.includes(marker)) return '';
      slot.expiry = Math.max(slot.expiry, now + ttl);
      return slot.accepted;
    });
  }

  async logs(requests) {
    await this.epoch.read([]);
    return requests.map(({ key }) => this.node.slot(key).log);
  }
}
