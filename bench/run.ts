import { installIfMissing } from '../harness/install.ts';
import { requireRedisBinary } from '../harness/redis/binary.ts';
import { runCommand } from '../harness/run-command.ts';

installIfMissing();
installIfMissing(import.meta.dirname);
requireRedisBinary();
runCommand('npm run build');

// Imported dynamically, because it depends on the packages installed above.
await import('./main.ts');
