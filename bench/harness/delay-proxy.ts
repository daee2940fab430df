// Runs in a dedicated process, so that other event-loop work does not delay the proxy's timers.
import { TcpProxy } from '../../harness/redis/proxy.ts';

const proxy = await TcpProxy.start(Number(process.argv[2]));
proxy.setDelay(1);
process.on('disconnect', () => process.exit());
process.send!(proxy.url);
