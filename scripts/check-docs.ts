// Compiles each ```ts block of the docs against the built library, and checks relative links
// and the messages that the troubleshooting page quotes.
import { spawnSync } from 'node:child_process';
import { existsSync, globSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import GithubSlugger from 'github-slugger';
import { lexer, type MarkedToken, walkTokens } from 'marked';
import { ROOT } from '../harness/install.ts';
import { runCommand } from '../harness/run-command.ts';

// Inside the package, so that the examples can import it by its name.
const EXAMPLE_DIRECTORY = '.cache/docs';
const MESSAGE_PAGE = 'docs/troubleshooting.md';

function parseTokens(page: string): MarkedToken[] {
  const tokens: MarkedToken[] = [];
  void walkTokens(lexer(readFileSync(page, 'utf8')), (token) => {
    tokens.push(token as MarkedToken);
  });
  return tokens;
}

function listAnchors(page: string): string[] {
  const slugger = new GithubSlugger();
  return parseTokens(page).flatMap((token) =>
    token.type === 'heading' ? slugger.slug(token.text) : [],
  );
}

function isBrokenLink(page: string, href: string): boolean {
  if (URL.canParse(href)) return false;
  const [path, anchor] = decodeURI(href).split('#');
  const target = path ? join(dirname(page), path) : page;
  if (!existsSync(target)) return true;
  return !!anchor && target.endsWith('.md') && !listAnchors(target).includes(anchor);
}

/** The first column quotes messages, with an ellipsis for each variable part. */
function findUnknownMessages(): string[] {
  const source = globSync('lib/**/*.ts')
    .map((path) => readFileSync(path, 'utf8'))
    .join('\n');
  return parseTokens(MESSAGE_PAGE)
    .flatMap((token) => (token.type === 'table' ? token.rows : []))
    .flatMap(([cell]) => cell!.tokens.filter(({ type }) => type === 'codespan'))
    .flatMap(({ raw }) => raw.slice(1, -1).split('…'))
    .filter((fragment) => !source.includes(fragment.trim()));
}

/** Blank lines above the code make the compiler's line numbers those of the page. */
function writeExample(page: string, code: string, offset: number): void {
  const fenceLine = readFileSync(page, 'utf8').slice(0, offset).split('\n').length;
  const file = join(EXAMPLE_DIRECTORY, `${page}.${fenceLine}.ts`);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, '\n'.repeat(fenceLine) + code);
}

process.chdir(ROOT);
runCommand('npm run build');
rmSync(EXAMPLE_DIRECTORY, { recursive: true, force: true });
mkdirSync(EXAMPLE_DIRECTORY, { recursive: true });

let [exampleCount, linkCount, problemCount] = [0, 0, 0];
for (const page of globSync(['*.md', '{docs,bench,chaos}/*.md'])) {
  const fences = readFileSync(page, 'utf8').matchAll(/```(?:ts|typescript)\b/g);
  for (const token of parseTokens(page)) {
    if (token.type === 'code' && /^(?:ts|typescript)\b/.test(token.lang ?? '')) {
      writeExample(page, token.text, fences.next().value!.index);
      exampleCount++;
    } else if (token.type === 'link' || token.type === 'image') {
      linkCount++;
      if (!isBrokenLink(page, token.href)) continue;
      console.error(`${page}: broken link ${token.href}`);
      problemCount++;
    }
  }
}

for (const message of findUnknownMessages()) {
  console.error(`${MESSAGE_PAGE}: the library has no message with the text "${message}"`);
  problemCount++;
}

const tsconfig = {
  extends: '../../tsconfig.json',
  compilerOptions: { moduleDetection: 'force' },
  include: ['.'],
};
writeFileSync(join(EXAMPLE_DIRECTORY, 'tsconfig.json'), JSON.stringify(tsconfig));
const { status } = spawnSync(`npx --no -- tsc -p ${EXAMPLE_DIRECTORY}`, {
  shell: true,
  stdio: 'inherit',
});

if (status !== 0 || problemCount > 0) process.exit(1);
console.log(`ok  ${exampleCount} examples and ${linkCount} links`);
