import type { ReportRow } from '../harness/scenario.ts';
import { getMedian } from '../statistics.ts';

const THREE_DIGITS = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });

export const formatNumber = (value: number) => THREE_DIGITS.format(value);

/** The factor by which `subject` outperforms `reference`, or undefined without a reference. */
export function getRatio({ subject, reference, better }: ReportRow): number | undefined {
  if (!reference) return undefined;
  // A sample can be negative after the baseline is subtracted.
  const [subjectMedian, referenceMedian] = [subject, reference].map(({ samples }) =>
    Math.max(0, getMedian(samples)),
  );
  return better === 'higher'
    ? subjectMedian! / referenceMedian!
    : referenceMedian! / subjectMedian!;
}

export function formatTargetStatus(row: ReportRow): 'met' | 'missed' | undefined {
  const ratio = getRatio(row);
  if (ratio === undefined || row.targetRatio === undefined) return undefined;
  return ratio >= row.targetRatio ? 'met' : 'missed';
}
