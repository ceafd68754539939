import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { maskSecrets, messageOf } from './text.js';

test.each([
  [
    'failed: redis://:a@b@h1,redis://u:c@h2 and postgres://h/db?password=d&x=1',
    'failed: redis://:***@h1,redis://u:***@h2 and postgres://h/db?password=***&x=1',
  ],
  ['postgres://app:pa/ss@db/shop', 'postgres://app:***@db/shop'],
  ['postgres://app:p@ss/word@db/shop', 'postgres://app:***@db/shop'],
  ['redis://app:7/abc@cache postgres://app:2024#abc@db', 'redis://app:***@cache postgres://app:***@db'],
  ['redis://:123/4@cache', 'redis://:***@cache'],
  ['https://app:12345@api/users?email=a@b.example', 'https://app:***@api/users?email=a@b.example'],
])('the passwords in %s are masked', (text, masked) => expect(maskSecrets(text)).toBe(masked));

test.each([
  'GET http://api:8080/users?email=a@b.example failed',
  'http://api:8080?email=a@b.example',
  'http://[::1]:8080/@scope/name',
  '{"url":"http://api:8080","owner":"a@b.example"}',
  'https://api/a:b@c',
  'postgres://db:5432/shop?user=a@b.example',
])('%s has no password, and is left alone', (text) => expect(maskSecrets(text)).toBe(text));

test('a password never shows, wherever the cut falls', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 900, max: 1000 }), fc.integer({ min: 1, max: 3000 }), (padding, length) => {
      const message = messageOf(new Error(`${'.'.repeat(padding)} redis://app:${'Z'.repeat(length)}@cache`));
      return message.length <= 1000 && !message.includes('Z');
    }),
    { seed: 12 },
  );
});
