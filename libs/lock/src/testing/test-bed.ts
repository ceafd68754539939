import type { LockStore } from '../stores/lock-store.js';
import { MemoryDriver, MemoryStore } from '../stores/drivers/memory.js';
import { ManualClock } from './manual-clock.js';

/** The clock and the store of one test app. */
export class TestBed {
  readonly clock: ManualClock;
  readonly memory: MemoryStore;
  /** `memory`, behind the switch `down`. */
  readonly store: LockStore;
  down = false;

  constructor(now: number) {
    this.clock = new ManualClock(now);
    this.memory = new MemoryStore(new MemoryDriver(this.clock), this.clock);
    const refuse = () => Promise.reject(new Error('taken down by the test'));
    this.store = new Proxy(this.memory, {
      get: (memory, name) => {
        const member = Reflect.get(memory, name);
        if (typeof member !== 'function') return member;
        return this.down && name !== 'onWake' ? refuse : member.bind(memory);
      },
    });
  }
}
