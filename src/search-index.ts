import { Injectable } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';

/** Stands for a slow call to another service. */
@Injectable()
export class SearchIndex {
  async demote(listingIds: number[], signal?: AbortSignal): Promise<void> {
    if (listingIds.length) await sleep(500, undefined, { signal });
  }
}
