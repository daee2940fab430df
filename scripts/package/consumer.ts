import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { ROOT } from '../../harness/install.ts';
import { runCommand } from '../../harness/run-command.ts';

export interface Consumer {
  title: string;
  /** What to give `npm install` for this library. */
  source: string;
  peers: Record<string, string>;
  typescript: string;
  /** The compiler's `module` setting in the CommonJS app. */
  commonjs: 'nodenext' | 'commonjs';
}

function writeJson(folder: string, name: string, value: object): void {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, name), JSON.stringify(value));
}

/** Installs the library into a new project, and runs test/package/app.ts as ESM and as CommonJS. */
export async function checkConsumer(consumer: Consumer, folder: string, servers: object) {
  const { source, peers, typescript, commonjs } = consumer;
  writeJson(folder, 'package.json', {
    private: true,
    dependencies: {
      ...peers,
      '@nestjs/platform-express': peers['@nestjs/core'],
      '@types/node': '^26',
      'nestjs-redis-lock': source,
      typescript,
    },
  });
  runCommand('npm install --strict-peer-deps --no-audit --no-fund', folder);

  for (const [type, module] of Object.entries({ module: 'nodenext', commonjs })) {
    const app = join(folder, type);
    writeJson(app, 'package.json', { type });
    // The settings of a project that the Nest CLI made.
    writeJson(app, 'tsconfig.json', {
      compilerOptions: {
        module,
        target: 'es2023',
        types: ['node'],
        strict: true,
        skipLibCheck: true,
        experimentalDecorators: true,
        emitDecoratorMetadata: true,
      },
    });
    copyFileSync(join(ROOT, 'test/package/app.ts'), join(app, 'app.ts'));
    runCommand(`npx --no -- tsc -p ${type}`, folder);
    // It must also end by itself, so the timeout catches a connection that was left open.
    const { stdout } = await promisify(execFile)(
      process.execPath,
      ['app.js', JSON.stringify(servers)],
      { cwd: app, timeout: 90_000 },
    );
    assert.equal(stdout.trim(), type);
  }
}
