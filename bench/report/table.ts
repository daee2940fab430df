import { format } from 'prettier';
import type { Result, ReportRow } from '../harness/scenario.ts';
import { getMedian, getRelativeSpread } from '../statistics.ts';
import { formatNumber, getRatio, formatTargetStatus } from './ratio.ts';

function formatResult(result: Result | undefined, unit: string): string {
  if (!result) return '';
  const { samples } = result;
  const range = samples.length > 1 ? ` ±${Math.round(getRelativeSpread(samples) * 100)}%` : '';
  return formatNumber(getMedian(samples)) + unit + range;
}

const formatRatio = (value?: number) => (value === undefined ? '' : `${formatNumber(value)}×`);

const COLUMNS: Record<string, (row: ReportRow) => string> = {
  Workload: ({ label }) => label,
  'This library': ({ subject, unit }) => formatResult(subject, unit),
  Reference: ({ reference }) => reference?.label ?? '',
  'Reference value': ({ reference, unit }) => formatResult(reference, unit),
  'SET NX': ({ baseline, unit }) => formatResult(baseline, unit),
  Ratio: (row) => formatRatio(getRatio(row)),
  Target: ({ targetRatio }) => formatRatio(targetRatio),
  Status: (row) => formatTargetStatus(row) ?? '',
};

const formatCells = (row: ReportRow) => Object.values(COLUMNS).map((formatCell) => formatCell(row));

export function formatProgressLine(row: ReportRow): string {
  return formatCells(row).filter(Boolean).join(' | ');
}

/** Formats `rows` as a Markdown table with aligned columns. */
export function formatTable(rows: ReportRow[]): Promise<string> {
  const header = Object.keys(COLUMNS);
  const lines = [header, header.map(() => '---'), ...rows.map(formatCells)];
  return format(lines.map((line) => `| ${line.join(' | ')} |`).join('\n'), { parser: 'markdown' });
}
