import { existsSync, mkdirSync, mkdtempSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { ROOT } from './install.ts';
import { runCommand } from './run-command.ts';

/** The release that defined format 1. */
const RELEASED_COMMIT = '81e6315';
const RELEASES_DIRECTORY = join(ROOT, '.cache/releases');
const BUILD_DIRECTORY = join(RELEASES_DIRECTORY, RELEASED_COMMIT);

/** The entry point of version 0.1.0, once `buildReleasedVersion()` has run. */
export const RELEASED_BUILD_URL: string = pathToFileURL(
  join(BUILD_DIRECTORY, 'dist/index.js'),
).href;

/** Compiles the released version from git history, unless the build is cached. */
export function buildReleasedVersion(): void {
  if (existsSync(BUILD_DIRECTORY)) return;
  mkdirSync(RELEASES_DIRECTORY, { recursive: true });
  // Renamed on success, so that an interrupted build is never treated as cached.
  const directory = mkdtempSync(join(RELEASES_DIRECTORY, 'staging-'));
  const paths = 'lib package.json tsconfig.json tsconfig.build.json';
  runCommand(`git archive --output "${directory}/source.tar" ${RELEASED_COMMIT} ${paths}`);
  runCommand('tar -xf source.tar', directory);
  runCommand(`npx --no -- tsc -p "${directory}/tsconfig.build.json"`);
  renameSync(directory, BUILD_DIRECTORY);
}
