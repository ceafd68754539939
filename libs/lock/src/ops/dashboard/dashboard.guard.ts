import {
  type CanActivate,
  type ExecutionContext,
  ForbiddenException,
  Inject,
  Injectable,
  UnauthorizedException,
} from '@nestjs/common';
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';

export const DASHBOARD_TOKEN = Symbol.for('nestjs-exclusive-cron:dashboard-token');

const digest = (text: string) => createHash('sha256').update(text).digest();

/** Admits only the dashboard's own page, and only with the token if there is one. */
@Injectable()
export class DashboardGuard implements CanActivate {
  constructor(@Inject(DASHBOARD_TOKEN) private readonly token: string) {}

  canActivate(context: ExecutionContext): boolean {
    const { headers } = context.switchToHttp().getRequest<IncomingMessage>();
    // A form cannot send a header. A script on another site can if the app's CORS is open, so its origin is checked too.
    const sent = headers['x-exclusive-cron'];
    const { origin, host, 'sec-fetch-site': site } = headers;
    const sameOrigin = site ? site === 'same-origin' : !origin || origin.replace(/^https?:\/\//, '') === host;
    if (typeof sent !== 'string' || !sameOrigin) {
      throw new ForbiddenException(
        'Only the dashboard page may call this; for scripts there is exclusive-cron --json',
      );
    }
    if (this.token && !timingSafeEqual(digest(sent), digest(this.token))) {
      throw new UnauthorizedException('The token is wrong');
    }
    return true;
  }
}
