import { inspect } from 'node:util';
import { Redis, type RedisOptions } from 'ioredis';

// ioredis ignores what it cannot read, and then connects to another address, usually localhost.
// No message here includes a URL, a host or a path, any of which may contain a password.

const URL_EXAMPLE = "Write one like 'redis://host:6379', with any password percent-encoded.";
const HOST_PATTERN = /^[\p{L}\p{N}_.:%-]+$/u;

/** The options of other Redis clients that select a server or a database. */
const FOREIGN_OPTION_NAMES: ReadonlySet<string> = new Set([
  'url',
  'uri',
  'socket',
  'connection',
  'database',
]);

/** The ioredis options that have no default, and so are missing from a client's `options`. */
const OPTION_NAMES_WITHOUT_DEFAULT: ReadonlySet<string> = new Set([
  'path',
  'tls',
  'Connector',
  'commandTimeout',
  'socketTimeout',
  'blockingTimeout',
  'showFriendlyErrorStack',
  'monitor',
  'scripts',
]);

/** Returns the URL in the form that ioredis reads. Also takes `host:port`, a port or a socket path. */
export function normalizeUrl(optionName: string, input: string): string {
  const throwInvalid = (cause: string): never => {
    throw new TypeError(`${optionName}: this is not a Redis URL, because ${cause}. ${URL_EXAMPLE}`);
  };
  const text = input.trim();
  if (/^["'`]/.test(text)) throwInvalid('it is enclosed in quotes');
  if (/^(\/[^/]|\d+$)/.test(text)) return text;
  const scheme = /^(\w[\w+.-]*):\/\//.exec(text)?.[1]?.toLowerCase();
  if (scheme && !/^rediss?$/.test(scheme)) throwInvalid('its scheme is neither redis nor rediss');
  if (text.includes('#')) throwInvalid("it contains '#', which ends a URL");

  const address = text.slice(scheme ? scheme.length + 1 : 0).replace(/^\/\//, '');
  const urlText = `${scheme ?? 'redis'}://${address}`;
  const url = URL.parse(urlText) ?? throwInvalid('its host or port is invalid');
  if (url.hostname === '') throwInvalid('it has no host');
  if (!/^(\/\d*)?$/.test(url.pathname)) throwInvalid('its path is not a database number');
  if (url.searchParams.keys().some((key) => key.includes('@')))
    throwInvalid("it has a '?' before '@'");
  if (/%(?![\da-f]{2})/i.test(url.username + url.password)) throwInvalid("it has an unencoded '%'");
  return urlText;
}

/** Checks an options object against `parsed`, which is what ioredis has made of it. */
export function validateOptionsObject(
  optionName: string,
  options: RedisOptions,
  parsed: RedisOptions,
): void {
  const throwInvalid = (cause: string): never => {
    throw new TypeError(
      `${optionName}: ${cause}. Write the URL itself, like 'redis://host:6379', or { host, port }.`,
    );
  };
  // A Promise or a URL object has no enumerable properties, and a class may have getters.
  if (Symbol.toStringTag in options || (options.host && options.host !== parsed.host)) {
    throwInvalid(
      `an instance of ${options.constructor.name} is not a plain object of ioredis options`,
    );
  }
  const hasAddress = options.host ?? options.path ?? options.sentinels ?? options.Connector;
  const { options: defaults } = new Redis({ lazyConnect: true });
  for (const [key, value] of Object.entries(options)) {
    if (value === undefined || key in defaults || OPTION_NAMES_WITHOUT_DEFAULT.has(key)) continue;
    if (!hasAddress || FOREIGN_OPTION_NAMES.has(key))
      throwInvalid(`${inspect(key)} is not an ioredis option`);
  }
  if (options.name && !hasAddress)
    throwInvalid('name selects a Sentinel group, but sentinels is missing');
}

/** Checks the address that ioredis would connect to. */
export function validateAddress(optionName: string, options: RedisOptions): void {
  const { host, port = 0, path, sentinels, db = 0 } = options;
  const hosts = sentinels?.map((sentinel) => sentinel.host ?? 'localhost') ?? (path ? [] : [host]);
  if (path?.startsWith('//') || !hosts.every((name) => HOST_PATTERN.test(name ?? ''))) {
    throw new TypeError(
      `${optionName}: the host is not a host name or an IP address. Pass a URL as the whole option, without quotes.`,
    );
  }
  if (!path && !sentinels && !(Number.isInteger(port) && port > 0 && port < 65_536)) {
    throw new RangeError(
      `${optionName}: ${inspect(port)} is not a port. Write a number from 1 to 65535.`,
    );
  }
  if (db !== null && !(Number.isInteger(db) && db >= 0)) {
    throw new RangeError(
      `${optionName}: ${inspect(db)} is not a database number. Write 0 or more.`,
    );
  }
}
