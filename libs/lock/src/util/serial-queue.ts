/** Runs tasks one after another, whether or not the one before failed. */
export class SerialQueue {
  /** Unset while it is idle, so that it keeps no result alive. */
  private last?: Promise<unknown> = undefined;

  get isIdle(): boolean {
    return this.last === undefined;
  }

  run<T>(task: () => Promise<T>): Promise<T> {
    const result = (this.last ?? Promise.resolve()).then(task, task);
    const noteEnd = () => {
      if (this.last === result) this.last = undefined;
    };
    this.last = result;
    result.then(noteEnd, noteEnd);
    return result;
  }
}
