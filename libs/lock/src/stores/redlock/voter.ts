import type { LockStore } from '../lock-store.js';

/** A record, with the log entries of the write that made it. They enter the log with the next write. */
export interface Value {
  body: string | null;
  log: string[];
  /** The entries of the write before. A node logs them on taking this value, whoever proposes it. */
  earlier: string[];
}

export interface Proposal {
  key: string;
  /** Orders proposals as text; unique to one. Empty only reads. */
  ballot: string;
  /** Without a value the node only promises to refuse lower ballots. */
  value?: Value;
  ttl?: number;
  /** Unset leaves the log untrimmed. */
  keep?: number;
}

export interface Vote {
  /** The highest ballot that the node has seen. It agreed if this is the proposal's. */
  promised: string;
  /** The ballot under which it took `value`. */
  accepted: string;
  value: Value;
  expiresIn: number;
  /** The node lost its data a moment ago, and with it its promises. */
  recovering: boolean;
}

/** A node of a quorum: a store of leases that also votes on records. */
export interface Voter extends Omit<LockStore, 'read' | 'swap'> {
  readonly server: string;
  vote(proposals: Proposal[]): Promise<Vote[]>;
}
