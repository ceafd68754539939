import { MemoryDriver } from '../../libs/lock/src/stores/drivers/memory.js';

const RECORD = 'lock/record/';
const LEASE = 'lock/lease/';

/** The memory store's data, with ways for a test to read and damage it. */
export class SimulatedData extends MemoryDriver {
  /** Loses everything, as a server that restarts empty does. */
  reset() {
    this.rows.clear();
  }

  recordKeys() {
    return this.#namesIn(RECORD, ({ body }) => body);
  }

  leaseKeys() {
    return this.#namesIn(LEASE, ({ owner }) => owner);
  }

  bodyOf(key) {
    return JSON.parse(this.rows.get(RECORD + key).value).body;
  }

  setBody(key, body) {
    this.#edit(key, (record) => (record.body = body));
  }

  addToLog(key, ...entries) {
    this.#edit(key, ({ log }) => {
      log.tail.push(...entries);
      log.length += entries.length;
    });
  }

  deleteRecord(key) {
    this.rows.delete(RECORD + key);
  }

  #namesIn(table, counts) {
    return [...this.rows.values()]
      .filter(({ key, value }) => key.startsWith(table) && counts(JSON.parse(value)))
      .map(({ key }) => key.slice(table.length));
  }

  #edit(name, change) {
    const key = RECORD + name;
    const record = JSON.parse(this.rows.get(key)?.value ?? '{}');
    change(record);
    this.rows.set(key, { key, version: 'edited', value: JSON.stringify(record), expiresAt: null });
  }
}
