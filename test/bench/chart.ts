const [WIDTH, LEFT, ROW] = [1000, 430, 26];

/** One bar for each row: how many times better than the best peer. */
export function chart(rows) {
  const x = (ratio) => (LEFT + (Math.min(ratio, 12) * (WIDTH - LEFT - 100)) / 12).toFixed(1);
  const height = rows.length * ROW + 50;
  const bars = rows.map(({ title, ratio, peer }, index) => {
    const y = 34 + index * ROW;
    return `<text x="${LEFT - 8}" y="${y + 13}" text-anchor="end">${title}</text>
<rect x="${LEFT}" y="${y}" width="${(Number(x(ratio)) - LEFT).toFixed(1)}" height="17" rx="2" fill="${ratio >= 1 ? '#2e8b62' : '#c98a1b'}"/>
<path d="M${x(1)} ${y - 4}v${ROW}" stroke="#222"/>
<text x="${Number(x(Math.max(ratio, 1))) + 6}" y="${y + 13}">${ratio.toFixed(2)}× ${peer}</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="${WIDTH}" height="${height}" fill="#fff"/>
<text x="${LEFT}" y="20" font-weight="bold">Times better than the best peer (the line: level with it)</text>
${bars.join('\n')}
</svg>
`;
}
