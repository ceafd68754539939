import type { Declaration, JobsEntry } from './instance-record.js';

/** How many more log entries than jobs there may be before the whole list is written anew. */
const SPARE_ENTRIES = 100;

/** This instance's jobs, as entries for its log. Only changes are written, so adding a job costs the same however many there are. */
export class OwnJobs {
  /** The numbers of the last entry that listed all jobs, and of the last entry. */
  first = 0;
  last = 0;
  /** Their times are on the monotonic clock, because the store's may be unknown yet, or step. */
  private readonly jobs = new Map<string, Declaration>();
  private readonly changed = new Set<string>();

  get hasChanges(): boolean {
    return this.changed.size > 0;
  }

  has(job: string): boolean {
    return this.jobs.has(job);
  }

  set(job: string, declaration: Declaration | undefined): void {
    if (declaration) this.jobs.set(job, declaration);
    else this.jobs.delete(job);
    this.changed.add(job);
  }

  /** `clockOffset` is the store's time less the monotonic one. */
  takeEntry(wanted: 'all' | 'changes', clockOffset: number): Omit<JobsEntry, 'id'> {
    const isLogTooLong = this.last - this.first > this.jobs.size + SPARE_ENTRIES;
    const listsAll = wanted === 'all' || isLogTooLong || this.changed.size > this.jobs.size;
    const groups = new Map<string | undefined, JobsEntry['jobs'][number]>();
    for (const key of listsAll ? this.jobs.keys() : this.changed) {
      const own = this.jobs.get(key);
      const declaration = own && { ...own, at: Math.floor(own.at + clockOffset) };
      const text = JSON.stringify(declaration);
      const group = groups.get(text) ?? { keys: [], declaration };
      groups.set(text, group);
      group.keys.push(key);
    }
    this.changed.clear();
    this.last++;
    if (listsAll) this.first = this.last;
    return { number: this.last, jobs: [...groups.values()] };
  }
}
