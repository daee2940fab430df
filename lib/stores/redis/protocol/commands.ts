import { hash } from 'node:crypto';
import { Command } from 'ioredis';

export function createCommand(name: string, ...args: (string | number)[]): Command {
  return new Command(name, args, { replyEncoding: 'utf8' });
}

export function computeSha1(text: string): string {
  return hash('sha1', text);
}

/** Whether Redis itself returned this error, as opposed to the connection raising it. */
export function isReplyError(error: unknown): boolean {
  return (error as Error).name === 'ReplyError';
}
