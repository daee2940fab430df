import { RedisServer } from '../../harness/redis/server.ts';

const { url } = await RedisServer.start();
process.send!({ url });
