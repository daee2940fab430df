/** The library's log destination. Nest's `Logger` implements it. */
export interface LockLogger {
  log(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

/** For internal leases, whose failures reach a caller in another form. */
export const SILENT_LOGGER: LockLogger = { log() {}, warn() {}, error() {} };
