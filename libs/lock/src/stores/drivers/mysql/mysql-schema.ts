import type { Settings } from '../../../config/settings.js';
import { rowTableOf } from '../row-table.js';

/** Settings allow only letters, digits and underscores in these, so quoting them is safe. */
export const mysqlTableOf = (settings: Pick<Settings, 'schema' | 'table'>): string =>
  `${settings.schema ? `\`${settings.schema}\`.` : ''}\`${rowTableOf(settings)}\``;

/** Every text is a binary column, so that no collation can take two keys for one. */
export const mysqlSchema = (table: string): string => `CREATE TABLE IF NOT EXISTS ${table} (
  name       VARBINARY(2000) PRIMARY KEY,
  version    VARBINARY(40) NOT NULL,
  value      LONGBLOB NOT NULL,
  expires_at BIGINT,
  INDEX (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
`;
