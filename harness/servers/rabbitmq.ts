import { spawn } from 'node:child_process';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { killWithParent, terminate } from '../child-process.ts';
import { HOST, reservePort } from '../redis/port.ts';
import { waitUntil } from '../wait-until.ts';

/** Not the wrapper on `PATH`, which switches to the system's user and data directory. */
const SERVER_SCRIPT = '/usr/lib/rabbitmq/bin/rabbitmq-server';

/** Starts Debian's RabbitMQ and its own Erlang port mapper, on free loopback ports. */
export async function startRabbitMq(): Promise<{ url: string } & AsyncDisposable> {
  if (!existsSync(SERVER_SCRIPT))
    throw new Error('RabbitMQ is missing. Run: sudo apt-get install rabbitmq-server');
  await using stack = new AsyncDisposableStack();
  const reserveFreePort = async (): Promise<string> =>
    String(stack.adopt(await reservePort(), (reserved) => reserved.release()).port);
  const [amqpPort, distributionPort, portMapperPort] = [
    await reserveFreePort(),
    await reserveFreePort(),
    await reserveFreePort(),
  ];
  const directory = mkdtempSync(join(tmpdir(), 'redis-lock-rabbitmq-'));
  stack.defer(() => rmSync(directory, { recursive: true, force: true, maxRetries: 3 }));
  writeFileSync(join(directory, 'plugins'), '[].');
  const env = {
    ...process.env,
    HOME: directory,
    ERL_EPMD_ADDRESS: HOST,
    ERL_EPMD_PORT: portMapperPort,
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_NODE_IP_ADDRESS: HOST,
    RABBITMQ_NODE_PORT: amqpPort,
    RABBITMQ_DIST_PORT: distributionPort,
    RABBITMQ_MNESIA_BASE: join(directory, 'data'),
    RABBITMQ_LOG_BASE: join(directory, 'log'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(directory, 'plugins'),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-kernel inet_dist_use_interface {127,0,0,1}',
    // Makes the script `exec` the server, so that the child's PID is the server's.
    RABBITMQ_ALLOW_INPUT: 'true',
  };

  let output = '';
  for (const command of ['epmd', SERVER_SCRIPT]) {
    const child = spawn(command, { cwd: directory, env });
    killWithParent(child, directory);
    stack.defer(() => terminate(child));
    for (const stream of [child.stdout, child.stderr])
      stream.setEncoding('utf8').on('data', (text: string) => (output += text));
  }
  await waitUntil(() => output.includes('completed with'), { timeoutMs: 90_000 }).catch(
    (cause: unknown) => {
      throw new Error(`RabbitMQ did not start:\n${output}`, { cause });
    },
  );

  return Object.assign(stack.move(), { url: `amqp://${HOST}:${amqpPort}` });
}
