import { execFile } from 'node:child_process';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startCluster } from './cluster.ts';
import { startGroup } from './group.ts';
import { HOST } from './port.ts';
import type { RedisServer, RedisServerOptions } from './server.ts';

export { type RedisCluster, startCluster } from './cluster.ts';
export { type ReplicatedGroup, startReplicated, waitForReplication } from './replication.ts';
export { type Sentinel, startSentinel } from './sentinel.ts';

/** Starts standalone servers with no replication between them, for a quorum. */
export function startIndependent(count = 3, options?: RedisServerOptions) {
  return startGroup(async (start) => ({ servers: await start.servers(count, options) }));
}

/**
 * Starts one server that serves every slot and rejects cross-slot commands, like some managed
 * services.
 */
export async function startSlotEnforcing(): Promise<RedisServer> {
  return (await startCluster({ primaries: 1 })).servers[0]!;
}

/** Starts a server with a new self-signed certificate. The result's `options` are for ioredis. */
export function startTls(options: RedisServerOptions = {}) {
  return startGroup(async (start) => {
    const directory = await mkdtemp(join(tmpdir(), 'redis-lock-tls-'));
    start.defer(() => rm(directory, { recursive: true, force: true }));
    const [key, cert] = [join(directory, 'key.pem'), join(directory, 'cert.pem')];
    const request = `req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -addext subjectAltName=IP:${HOST}`;
    await promisify(execFile)('openssl', [...request.split(' '), '-keyout', key, '-out', cert]);

    const server = await start.startServer({
      ...options,
      extraPorts: ['tls-port'],
      config: [
        `tls-key-file ${JSON.stringify(key)}`,
        `tls-cert-file ${JSON.stringify(cert)}`,
        'tls-auth-clients no',
        ...(options.config ?? []),
      ],
    });
    const tls = { ca: await readFile(cert, 'utf8') };
    const port = server.extraPorts['tls-port']!;
    return { server, options: { host: HOST, port, password: options.password, tls } };
  });
}
