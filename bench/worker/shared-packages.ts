import { createRequire, registerHooks } from 'node:module';
import { pathToFileURL } from 'node:url';

const BENCH_URL = new URL('..', import.meta.url).href;
const rootRequire = createRequire(new URL('../../package.json', import.meta.url));

/**
 * Resolves `packages` from the root node_modules for the benchmark and its peers. murlock installs
 * a second copy of Nest, and decorators from one copy have no effect in an app on another.
 */
export function loadFromRoot(packages: string[]): void {
  registerHooks({
    resolve(specifier, context, nextResolve) {
      const isShared = context.parentURL?.startsWith(BENCH_URL) && packages.includes(specifier);
      if (!isShared) return nextResolve(specifier, context);
      return { url: pathToFileURL(rootRequire.resolve(specifier)).href, shortCircuit: true };
    },
  });
}
