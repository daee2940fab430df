// Compares the public API of the build with its checked-in listing. `--write` updates the listing.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import ts from 'typescript';
import { ROOT } from '../harness/install.ts';
import { runCommand } from '../harness/run-command.ts';

const ENTRY_POINT = 'dist/index.d.ts';
const LISTING_PATH = 'public-api.txt';

const { values: flags } = parseArgs({ options: { write: { type: 'boolean' } } });
process.chdir(ROOT);
runCommand('npm run build');

const program = ts.createProgram([ENTRY_POINT], { module: ts.ModuleKind.NodeNext, strict: true });
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });

function printNode(node: ts.Node): string {
  return printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile());
}

/** An interface is listed with its inherited properties, since its base types may not be exported. */
function formatSymbol(symbol: ts.Symbol): string {
  if (!(symbol.flags & ts.SymbolFlags.Interface)) {
    const text = symbol.declarations!.map(printNode).join('\n');
    return text.replaceAll(/^ *#?private\b.*\n/gm, '');
  }
  const properties = checker.getDeclaredTypeOfSymbol(symbol).getProperties();
  const lines = properties.flatMap(({ declarations = [] }) => declarations.map(printNode));
  return [`export interface ${symbol.name} {`, ...lines.map((line) => `    ${line}`), '}'].join(
    '\n',
  );
}

const listing = checker
  .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(ENTRY_POINT)!)!)
  .toSorted((a, b) => a.name.localeCompare(b.name, 'en'))
  .map((symbol) => `${formatSymbol(checker.getAliasedSymbol(symbol))}\n`)
  .join('\n');

if (flags.write) writeFileSync(LISTING_PATH, listing);
assert.equal(
  listing,
  readFileSync(LISTING_PATH, 'utf8'),
  `The build differs from ${LISTING_PATH}. If that is intended, run: npm run check:api -- --write`,
);
console.log(`ok  the build matches ${LISTING_PATH}`);
