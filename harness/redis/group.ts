import { TcpProxy } from './proxy.ts';
import { RedisServer, type RedisServerOptions } from './server.ts';

/** A topology that is stopped by `stop()` or by `await using`. */
export interface Stoppable extends AsyncDisposable {
  stop(): Promise<void>;
}

export interface Starter {
  startServer: (options?: RedisServerOptions) => Promise<RedisServer>;
  servers: (count: number, options?: RedisServerOptions) => Promise<RedisServer[]>;
  proxy: (targetPort: number) => Promise<TcpProxy>;
  defer: (dispose: () => Promise<void>) => void;
}

/** Starts servers and proxies that stop as a group, including when `build` rejects. */
export async function startGroup<T extends object>(
  build: (start: Starter) => Promise<T>,
): Promise<T & Stoppable> {
  const disposers: (() => Promise<void>)[] = [];
  const registerResource = <Resource extends Stoppable>(resourcePromise: Promise<Resource>) => {
    disposers.push(() =>
      resourcePromise.then(
        (resource) => resource.stop(),
        () => {},
      ),
    );
    return resourcePromise;
  };
  const stop = async () => {
    await Promise.all(disposers.map((dispose) => dispose()));
  };
  const startServer = (options?: RedisServerOptions) =>
    registerResource(RedisServer.start(options));
  try {
    const group = await build({
      startServer,
      servers: (count, options) =>
        Promise.all(Array.from({ length: count }, () => startServer(options))),
      proxy: (targetPort) => registerResource(TcpProxy.start(targetPort)),
      defer: (dispose) => void disposers.push(dispose),
    });
    return Object.assign(group, { stop, [Symbol.asyncDispose]: stop });
  } catch (error) {
    await stop();
    throw error;
  }
}
