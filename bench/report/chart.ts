import type { ReportRow } from '../harness/scenario.ts';
import { formatNumber, getRatio, formatTargetStatus } from './ratio.ts';

const [WIDTH, TOP, ROW_HEIGHT, LEFT, RIGHT] = [860, 56, 22, 330, 800];
const TICKS = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128];
const [MIN_RATIO, MAX_RATIO] = [TICKS[0]!, TICKS.at(-1)!];
const COLOURS = { met: '#2b7bba', missed: '#d9730d', untargeted: '#8c959f' };

/** Maps `ratio` to a logarithmic axis, so that the bars for 2 and 0.5 have equal length. */
function getX(ratio: number): number {
  const clampedRatio = Math.min(Math.max(ratio, MIN_RATIO), MAX_RATIO);
  return Math.round(
    LEFT + ((RIGHT - LEFT) * Math.log(clampedRatio / MIN_RATIO)) / Math.log(MAX_RATIO / MIN_RATIO),
  );
}

function renderBar(row: ReportRow, index: number): string[] {
  const y = TOP + index * ROW_HEIGHT;
  const ratio = getRatio(row)!;
  const [startX, endX] = [getX(Math.min(ratio, 1)), getX(Math.max(ratio, 1))];
  const fill = COLOURS[formatTargetStatus(row) ?? 'untargeted'];
  const labelX = Math.max(endX, getX(row.targetRatio ?? 1)) + 6;
  return [
    `<text x="${LEFT - 10}" y="${y + 15}" text-anchor="end">${row.label}</text>`,
    `<rect x="${startX}" y="${y + 4}" width="${Math.max(endX - startX, 1)}" height="14" fill="${fill}"/>`,
    row.targetRatio
      ? `<path d="M${getX(row.targetRatio)} ${y + 1}v20" stroke="#1f2328" stroke-width="2"/>`
      : '',
    `<text x="${labelX}" y="${y + 15}">${formatNumber(ratio)}×</text>`,
  ];
}

/** Renders one bar per row, starting at ratio 1, with a marker at `targetRatio`. */
export function renderChart(rows: ReportRow[]): string {
  const bottom = TOP + rows.length * ROW_HEIGHT;
  const lines = [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 12}" role="img" font-family="sans-serif" font-size="12" fill="#1f2328">`,
    '<title>nestjs-redis-lock against the best other library</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    `<text x="${WIDTH / 2}" y="22" text-anchor="middle" font-size="14">Improvement factor over the best other library. Black marker: target. Orange: target missed. Grey: no target.</text>`,
    ...TICKS.flatMap((tick) => [
      `<path d="M${getX(tick)} ${TOP}V${bottom}" stroke="${tick === 1 ? '#8c959f' : '#e6e9ec'}"/>`,
      `<text x="${getX(tick)}" y="${TOP - 6}" text-anchor="middle">${tick}×</text>`,
    ]),
    ...rows.flatMap(renderBar),
    '</svg>',
  ];
  return `${lines.filter(Boolean).join('\n')}\n`;
}
