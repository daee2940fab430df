import { installIfMissing } from '../harness/install.ts';
import { requireRedisBinary } from '../harness/redis/binary.ts';
import { runCommand } from '../harness/run-command.ts';

installIfMissing();
if (!process.env.REDIS_URL) requireRedisBinary();
console.log('Building the library and the sample app');
runCommand('npm run build:sample');

// Imported dynamically, because it depends on the packages installed above.
const { launchSample } = await import('./sample/launch.ts');
await launchSample(process.env.REDIS_URL);
// After an early Ctrl-C the demo is still polling, which would keep the process alive.
process.exit();
