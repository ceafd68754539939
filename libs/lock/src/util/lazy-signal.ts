/** An `AbortController` that is made only if someone asks for its signal. */
export class LazySignal {
  /** Set once it has aborted. */
  reason?: Error;
  private controller?: AbortController;

  get isWatched(): boolean {
    return this.controller !== undefined;
  }

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.reason) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  /** Only the first call counts. */
  abort(reason: Error): void {
    this.reason ??= reason;
    this.controller?.abort(this.reason);
  }
}
