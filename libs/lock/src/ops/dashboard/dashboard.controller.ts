import { Get, Inject, NotFoundException, Param, Post, Query, Res, UseGuards } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DashboardGuard } from './dashboard.guard.js';
import { Overview } from './overview.js';
import { CONTENT_SECURITY_POLICY, PAGE } from './page.js';

const text = (value: unknown) => (typeof value === 'string' ? value : '');

/** Replies through the adapter, so that the app's response interceptors cannot reshape what the page reads. */
export class DashboardController {
  @Inject(HttpAdapterHost) private readonly host!: HttpAdapterHost;
  @Inject(Overview) private readonly overview!: Overview;
  @Inject(ExclusiveJobsService) private readonly jobs!: ExclusiveJobsService;

  /** Holds no data, so a token does not hide it. */
  @Get()
  page(@Res() response: unknown): void {
    this.reply(response, 'text/html', PAGE);
  }

  @Get('state')
  @UseGuards(DashboardGuard)
  async state(
    @Res() response: unknown,
    @Query('filter') filter: unknown,
    @Query('page') page: unknown,
    @Query('job') job: unknown,
  ): Promise<void> {
    this.reply(
      response,
      'application/json',
      JSON.stringify(await this.overview.state(text(filter), Number(page) || 0, text(job))),
    );
  }

  @Post(':action')
  @UseGuards(DashboardGuard)
  async act(
    @Res() response: unknown,
    @Param('action') action: string,
    @Query('job') job: unknown,
  ): Promise<void> {
    if (!text(job) || (action !== 'pause' && action !== 'resume' && action !== 'trigger')) {
      throw new NotFoundException();
    }
    await this.jobs[action](text(job));
    this.reply(response, 'application/json', '{}');
  }

  private reply(response: unknown, type: string, body: string): void {
    const { httpAdapter } = this.host;
    const headers = {
      'Content-Type': `${type}; charset=utf-8`,
      'Content-Security-Policy': CONTENT_SECURITY_POLICY,
      'Cache-Control': 'no-store',
      'X-Content-Type-Options': 'nosniff',
    };
    for (const [name, value] of Object.entries(headers)) httpAdapter.setHeader(response, name, value);
    httpAdapter.reply(response, body, 200);
  }
}
