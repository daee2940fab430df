import { spawnSync } from 'node:child_process';
import { mkdtempDisposableSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, it } from '@jest/globals';

const ROOT = join(import.meta.dirname, '../..');
const source = readFileSync(join(import.meta.dirname, 'decorators.ts'), 'utf8');

/** For each directive: the line that must not compile, and the expected compiler message. */
const expectedErrors = source.split('\n').flatMap((text, index) => {
  const message = /@ts-expect-error message: (.*)/.exec(text)?.[1];
  return message ? [{ line: index + 2, message }] : [];
});
let errors: string[];

// A directive suppresses the message under test, so a copy without the directives is compiled.
beforeAll(() => {
  using tempDirectory = mkdtempDisposableSync(join(tmpdir(), 'redis-lock-types-'));
  const writeTempFile = (name: string, text: string) =>
    writeFileSync(join(tempDirectory.path, name), text);
  for (const name of ['lib', 'node_modules'])
    symlinkSync(join(ROOT, name), join(tempDirectory.path, name));
  writeTempFile(
    'copy.mts',
    source.replaceAll('@ts-expect-error', '').replace('../../lib', './lib'),
  );
  writeTempFile('package.json', '{ "type": "module" }');
  writeTempFile(
    'tsconfig.json',
    JSON.stringify({ extends: join(ROOT, 'tsconfig.json'), include: ['copy.mts'] }),
  );

  const tsc = join(ROOT, 'node_modules/.bin/tsc');
  const { stdout } = spawnSync(tsc, ['--pretty', 'false'], {
    cwd: tempDirectory.path,
    encoding: 'utf8',
  });
  errors = stdout.split(/^(?=\S)/m);
});

it.each(expectedErrors)('reports an error on line $line with "$message"', ({ line, message }) => {
  expect(errors.find((error) => error.startsWith(`copy.mts(${line},`))).toContain(message);
});

it('reports no other errors', () => {
  const isExpectedError = (error: string) =>
    expectedErrors.some(({ line }) => error.startsWith(`copy.mts(${line},`));
  expect(errors.filter((error) => !isExpectedError(error))).toEqual([]);
});
