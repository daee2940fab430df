import { Buffer } from 'node:buffer';
import { Command } from 'ioredis';

// Encodes calls of the batch script in RESP. The general encoder of ioredis would cost more than
// the rest of a lock does in Node. Each encoded argument begins with the CRLF of the one before it.

/** `join` makes flat strings, where `+` would leave a rope for every write to traverse. */
const bulkHeadersByLength: string[] = [];

/** Returns what precedes an argument of `byteLength` bytes. */
export function encodeBulkHeader(byteLength: number): string {
  return (bulkHeadersByLength[byteLength] ??= ['\r\n$', byteLength, '\r\n'].join(''));
}

export function encodeString(text: string): string {
  return encodeBulkHeader(Buffer.byteLength(text)) + text;
}

export function encodeInteger(value: number): string {
  const digits = String(value);
  return encodeBulkHeader(digits.length) + digits;
}

/** An `EVALSHA` whose arguments are already encoded. It can be written only once. */
export class EvalShaCommand extends Command {
  readonly characterCount: number;
  private encodedCommand: string;

  /** `encodedArguments` has `argumentCount` arguments: the key count, the keys, and the rest. */
  constructor(sha: string, argumentCount: number, encodedArguments: string) {
    super('evalsha');
    this.encodedCommand = `*${argumentCount + 2}\r\n$7\r\nEVALSHA\r\n$40\r\n${sha}${encodedArguments}\r\n`;
    this.characterCount = this.encodedCommand.length;
  }

  /** Drops its reference to the text, since a command stays in the heap until a major collection. */
  override toWritable(): string {
    const { encodedCommand } = this;
    this.encodedCommand = '';
    return encodedCommand;
  }
}
