import {
  BadRequestException,
  Body,
  Controller,
  Delete,
  HttpCode,
  NotFoundException,
  Param,
  ParseIntPipe,
  Put,
} from '@nestjs/common';
import { LockConfigError } from 'nestjs-exclusive-cron';
import * as v from 'valibot';
import { Database } from './database.js';
import { SellerDigestService } from './seller-digest.service.js';

const digestChoice = v.object({
  hour: v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(23)),
  timeZone: v.optional(v.string()),
});

@Controller('sellers')
export class SellersController {
  constructor(
    private readonly db: Database,
    private readonly digests: SellerDigestService,
  ) {}

  @Put(':id/digest')
  async chooseDigest(@Param('id', ParseIntPipe) id: number, @Body() body: unknown) {
    if (!v.is(digestChoice, body)) {
      throw new BadRequestException('Give an hour from 0 to 23, and a timeZone unless it is UTC');
    }
    const listings = await this.db.query('SELECT id FROM listings WHERE seller_id = $1::numeric LIMIT 1', [
      id,
    ]);
    if (listings.length === 0) throw new NotFoundException(`There is no seller ${id}`);
    try {
      return { nextDigest: await this.digests.subscribe(id, body.hour, body.timeZone) };
    } catch (error) {
      throw error instanceof LockConfigError ? new BadRequestException(error.message) : error;
    }
  }

  @Delete(':id/digest')
  @HttpCode(204)
  async stopDigest(@Param('id', ParseIntPipe) id: number) {
    await this.digests.unsubscribe(id);
  }
}
