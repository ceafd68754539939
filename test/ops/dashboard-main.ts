// An app with the dashboard, in a process of its own.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';

const [platform, token] = process.argv.slice(2);

class AdminGuard {
  canActivate = (context) => context.switchToHttp().getRequest().headers.cookie === 'admin';
}

@Module({
  imports: [
    LockModule.forRoot({ url: 'memory:' }),
    DashboardModule.forRoot(token ? { token } : { guard: AdminGuard, path: 'admin/jobs' }),
  ],
})
class AppModule {}

const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
const app = await NestFactory.create(AppModule, adapter, {
  logger: ['error'],
  cors: { origin: true, credentials: true },
});
await app.listen(0, '127.0.0.1');
await app.get(ExclusiveJobsService).register({ key: 'a/b?c', ttl: '1s', every: '1h', handler() {} });
process.on('disconnect', () => process.exit());
process.send(await app.getUrl());
