import { type ChildProcess, spawn } from 'node:child_process';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { isRunning, killWithParent, terminate } from '../child-process.ts';
import { waitUntil } from '../wait-until.ts';
import { findRedisBinary } from './binary.ts';
import { HOST, type ReservedPort, reservePort } from './port.ts';

export interface RedisServerOptions {
  /** Command-line arguments, such as `['--maxmemory', '1mb']`. They apply again at each restart. */
  args?: string[];
  /** Lines of the configuration file, which Redis and Sentinel may rewrite as roles change. */
  config?: string[];
  /** The value of `requirepass`. `url` and `client` include it. */
  password?: string;
  /** Settings that each need a free port, such as `tls-port`. Read them from `extraPorts`. */
  extraPorts?: string[];
}

/** A real `redis-server` on a free loopback port. It never outlives the process that started it. */
export class RedisServer {
  readonly host = HOST;
  readonly port: number;
  readonly url: string;
  readonly extraPorts: Record<string, number>;
  /** An admin connection. It reconnects after a restart, and is closed while the server is down. */
  readonly client: Redis;
  /** The last 20,000 characters of the server's log. */
  log = '';

  readonly #dataDirectory: string;
  readonly #args: string[];
  readonly #reservedPorts: ReservedPort[];
  #child: ChildProcess | undefined;

  private constructor(
    dataDirectory: string,
    reservedPorts: ReservedPort[],
    options: RedisServerOptions,
  ) {
    const { args = [], password, extraPorts = [] } = options;
    this.#dataDirectory = dataDirectory;
    this.#reservedPorts = reservedPorts;
    this.#args = args;
    this.port = reservedPorts[0]!.port;
    this.extraPorts = Object.fromEntries(
      extraPorts.map((name, i) => [name, reservedPorts[i + 1]!.port]),
    );
    this.url = `redis://${password ? `:${encodeURIComponent(password)}@` : ''}${HOST}:${this.port}`;
    this.client = new Redis(this.url, {
      lazyConnect: true,
      enableReadyCheck: false,
      retryStrategy: () => 20,
      disconnectTimeout: 0,
    }).on('error', () => {});
  }

  static async start(options: RedisServerOptions = {}): Promise<RedisServer> {
    const { config = [], password, extraPorts = [] } = options;
    findRedisBinary();
    const reservedPorts = await Promise.all(['port', ...extraPorts].map(reservePort));
    const dataDirectory = await mkdtemp(join(tmpdir(), 'redis-lock-'));
    const server = new RedisServer(dataDirectory, reservedPorts, options);
    const lines = [
      `bind ${HOST}`,
      `port ${server.port}`,
      'save ""',
      'repl-diskless-sync-delay 0',
      // Otherwise a replica keeps its first sync on disk, and does not restart empty.
      'repl-diskless-load swapdb',
      ...Object.entries(server.extraPorts).map(([name, port]) => `${name} ${port}`),
      ...(password ? [`requirepass ${JSON.stringify(password)}`] : []),
      ...config,
    ];
    try {
      await writeFile(join(dataDirectory, 'redis.conf'), lines.join('\n') + '\n');
      await server.restart();
    } catch (error) {
      await server.stop();
      throw error;
    }
    return server;
  }

  get pid(): number {
    return this.#child!.pid!;
  }

  get isRunning(): boolean {
    return this.#child !== undefined && isRunning(this.#child);
  }

  /** One field of `INFO`, such as `role`. */
  async getInfoField(field: string): Promise<string | undefined> {
    return new RegExp(`^${field}:(.*)`, 'm').exec(await this.client.info())?.[1];
  }

  /** SIGKILL. The port stays reserved for `restart()`. */
  async kill(): Promise<void> {
    this.client.disconnect();
    if (this.#child) await terminate(this.#child);
  }

  /** Kills the server if it is running, and starts it on the same port: empty, unless `SAVE` ran. */
  async restart(): Promise<void> {
    await this.kill();
    if (this.#reservedPorts.length === 0) throw new Error('A stopped server cannot be restarted');
    const child = this.#spawnProcess();
    await waitUntil(() => !isRunning(child) || /ready to accept|Sentinel ID is/i.test(this.log), {
      intervalMs: 2,
    });
    if (!isRunning(child)) throw new Error(`redis-server did not start:\n${this.log}`);
    // A disconnect made between two retries leaves the client "reconnecting", which may connect.
    await waitUntil(() => ['wait', 'end', 'reconnecting'].includes(this.client.status));
    await this.client.connect();
  }

  /** Deletes the RDB file that `SAVE` wrote, so that the next restart is empty. */
  async discardSnapshot(): Promise<void> {
    await rm(join(this.#dataDirectory, 'dump.rdb'), { force: true });
  }

  /** Sends SIGSTOP. The sockets stay open, and the server sends no replies. */
  suspendProcess(): void {
    this.#child?.kill('SIGSTOP');
  }

  resumeProcess(): void {
    this.#child?.kill('SIGCONT');
  }

  /** Kills the server permanently and removes its data directory. Idempotent. */
  async stop(): Promise<void> {
    const reservedPorts = this.#reservedPorts.splice(0);
    await this.kill();
    for (const port of reservedPorts) port.release();
    await rm(this.#dataDirectory, { recursive: true, force: true, maxRetries: 3 });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #spawnProcess(): ChildProcess {
    const { command, env } = findRedisBinary();
    const child = spawn(command, [join(this.#dataDirectory, 'redis.conf'), ...this.#args], {
      cwd: this.#dataDirectory,
      env,
      stdio: ['ignore', 'pipe', 'pipe'],
      // A separate process group does not receive Ctrl-C, so apps can release locks during
      // shutdown.
      detached: true,
    });
    killWithParent(child, this.#dataDirectory);
    this.log = '';
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (text: Buffer) => (this.log = (this.log + text.toString()).slice(-20_000)));
    }
    this.#child = child;
    return child;
  }
}
