import { HttpException } from '@nestjs/common';
import type { IncomingMessage } from 'node:http';
import { LockConfigError } from '../../errors.js';
import type { NewSchedule } from '../../jobs/schedule/override.js';
import { messageOf } from '../../util/text.js';
import { act, type Action } from '../actions.js';
import { refusalOf } from './admission.js';
import { CONTENT_SECURITY_POLICY, PAGE } from './page.generated.js';
import { type Services, storeTime, Views } from './views.js';

export interface Reply {
  status: number;
  headers: Record<string, string>;
  body: string;
}

/** Comes with every answer to a request that was admitted. */
export type Header = ReturnType<DashboardApi['header']>;

type Request = Pick<IncomingMessage, 'method' | 'url' | 'headers'>;
type Query = Partial<Record<string, string>>;

const reply = (status: number, type: string, body: string): Reply => ({
  status,
  headers: {
    'Content-Type': `${type}; charset=utf-8`,
    'Content-Security-Policy': CONTENT_SECURITY_POLICY,
    'Cache-Control': 'no-store',
    'X-Content-Type-Options': 'nosniff',
  },
  body,
});
const json = (status: number, value: object) => reply(status, 'application/json', JSON.stringify(value));

const scheduleIn = ({ cron, timeZone, every }: Query) => ({ cron, timeZone, every }) as NewSchedule;

function actionOf(route: string, query: Query): Action | undefined {
  if (route === 'pause' || route === 'resume' || route === 'trigger') return { type: route };
  if (route === 'rerun') return { type: route, tick: new Date(query.tick ?? NaN) };
  if (route === 'cancel') return { type: route, waitingOnly: query.waitingOnly === 'true' };
  if (route === 'reschedule') return { type: route, schedule: query.reset ? null : scheduleIn(query) };
  return undefined;
}

/** The dashboard's routes, for Nest and for the command line. It answers errors itself, so no filter can reshape them. */
export class DashboardApi {
  private readonly views: Views;

  constructor(
    private readonly services: Services,
    private readonly options: { token?: string; readOnly: boolean },
  ) {
    this.views = new Views(services);
  }

  /** Never rejects. */
  async handle(route: string, { method, url = '', headers }: Request): Promise<Reply> {
    // The page holds no data, so a token does not hide it.
    if (route === '') return reply(200, 'text/html', PAGE);
    const refusal = refusalOf(headers, this.options.token);
    if (refusal) return json(refusal.status, { isRefusal: true, error: refusal.message });
    const query: Query = Object.fromEntries(new URLSearchParams(url.replace(/^[^?]*/, '')));
    try {
      const data = await (method === 'POST' ? this.change(route, query) : this.read(query));
      return json(200, { header: this.header(), data });
    } catch (error) {
      const status =
        error instanceof HttpException ? error.getStatus() : error instanceof LockConfigError ? 400 : 500;
      return json(status, { header: this.header(), error: messageOf(error) });
    }
  }

  header() {
    const { store, state, error } = this.services.locks.status();
    const [{ prefix }, { readOnly }] = [this.services.settings, this.options];
    return { store, state, error, prefix, readOnly, now: storeTime(this.services) };
  }

  private read(query: Query): Promise<unknown> {
    const { view = 'overview', job = '', filter = '', page, lockFilter = '', failed, since } = query;
    switch (view) {
      case 'overview':
        return this.views.overview({ filter, lockFilter, page: Number(page) || 0 });
      case 'job':
        return this.views.job(job, { failed: failed === 'true', since: since || undefined });
      case 'preview':
        return this.views.preview(job, scheduleIn(query));
      case 'details':
        this.refuseIfReadOnly();
        return this.services.jobs.details(job);
      default:
        throw new HttpException('There is no such view', 404);
    }
  }

  private change(route: string, query: Query): Promise<unknown> {
    const action = actionOf(route, query);
    if (!action) throw new HttpException('There is no such route', 404);
    this.refuseIfReadOnly();
    return act(this.services.jobs, query.job ?? '', action);
  }

  private refuseIfReadOnly(): void {
    if (this.options.readOnly) throw new HttpException('This dashboard is read-only', 403);
  }
}
