// An app with the dashboard, in a process of its own. Its argument says how it is set up.
import { Catch, Module, VersioningType } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';

const { platform, token, readOnly, isAwkward, store = 'memory:' } = JSON.parse(process.argv[2]);

class AdminGuard {
  canActivate = (context) => context.switchToHttp().getRequest().headers.cookie === 'role=admin';
}

@Catch()
class SilentFilter {
  catch = (_error, host) => host.switchToHttp().getResponse().status(500).send({ ok: false });
}

@Module({
  imports: [
    LockModule.forRoot({ url: store, instanceId: 'api-1' }),
    DashboardModule.forRoot(token ? { token, readOnly } : { guard: AdminGuard, path: 'admin/jobs' }),
  ],
})
class AppModule {}

const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
const app = await NestFactory.create(AppModule, adapter, {
  logger: false,
  cors: { origin: true, credentials: true },
});
if (isAwkward) {
  app.useGlobalFilters(new SilentFilter());
  app.enableVersioning({ type: VersioningType.HEADER, header: 'X-Version', defaultVersion: '1' });
}
await app.listen(0, '127.0.0.1');
await app.get(ExclusiveJobsService).register({ key: 'a/b?c', ttl: '1s', every: '300d', handler() {} });
process.on('disconnect', () => process.exit());
process.send(await app.getUrl());
