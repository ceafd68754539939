import { Get, Inject, Post, Req, Res } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { DashboardApi } from './dashboard-api.js';

/** Replies through the adapter, so that the app's response interceptors cannot reshape what the page reads. */
export class DashboardController {
  @Inject(HttpAdapterHost) private readonly host!: HttpAdapterHost;
  @Inject(DashboardApi) private readonly api!: DashboardApi;

  @Get()
  page(@Req() request: IncomingMessage, @Res() response: unknown): Promise<void> {
    return this.answer('', request, response);
  }

  @Get('state')
  read(@Req() request: IncomingMessage, @Res() response: unknown): Promise<void> {
    return this.answer('state', request, response);
  }

  @Post(['pause', 'resume', 'trigger', 'rerun', 'cancel', 'reschedule'])
  change(@Req() request: IncomingMessage, @Res() response: unknown): Promise<void> {
    return this.answer(posix.basename(request.url!.split('?')[0]), request, response);
  }

  private async answer(route: string, request: IncomingMessage, response: unknown): Promise<void> {
    const { httpAdapter } = this.host;
    const { status, headers, body } = await this.api.handle(route, request);
    for (const [name, value] of Object.entries(headers)) httpAdapter.setHeader(response, name, value);
    httpAdapter.reply(response, body, status);
  }
}
