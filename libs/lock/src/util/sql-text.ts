const hex = (text: string) => Buffer.from(text).toString('hex');

/** Text as a literal of MySQL. In hexadecimal, no character and no SQL mode can make it mean anything else. */
export const mysqlText = (text: string): string => `X'${hex(text)}'`;

/** The same for PostgreSQL. */
export const postgresText = (text: string): string => `convert_from(decode('${hex(text)}', 'hex'), 'UTF8')`;
