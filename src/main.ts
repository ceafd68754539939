import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { config } from './config.js';

const app = await NestFactory.create(AppModule);
// Lets a running job finish on SIGTERM.
app.enableShutdownHooks();
await app.listen(config.PORT, '127.0.0.1');
Logger.log(`Listening on ${await app.getUrl()}`, 'Marketplace');
