import { createHash } from 'node:crypto';
import { client } from './client.js';

const STYLE = `
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif;
  --page: light-dark(#f6f7f9, #14171c); --card: light-dark(#fff, #1d2129); --line: light-dark(#d9dde3, #343a46);
  --ink: light-dark(#1b1f27, #e6e9ef); --soft: light-dark(#59616f, #9ba4b4); --tone: var(--soft); }
body { margin: 0 auto; max-width: 1200px; padding: 16px 20px; background: var(--page); color: var(--ink); }
header, .heading, #pager { display: flex; flex-wrap: wrap; gap: 8px 16px; align-items: baseline; justify-content: space-between; }
h1 { font-size: 20px; margin: 0; } h2 { font-size: 15px; margin: 0 0 8px; overflow-wrap: anywhere; }
section, #login { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 14px 16px; margin-top: 14px; overflow-x: auto; }
[hidden], p:empty { display: none !important; }
#summary, th, .axis, .name, #done { color: var(--soft); }
#problem { color: light-dark(#b42318, #ff8a80); font-weight: 600; }
table { width: 100%; border-collapse: collapse; }
th { text-align: left; font-weight: 500; font-size: 12px; }
th, td { padding: 6px 12px 6px 0; vertical-align: baseline; } td { border-top: 1px solid var(--line); }
td:first-child, .link { overflow-wrap: anywhere; min-width: 9em; }
button, input, select { font: inherit; color: inherit; background: var(--card); border: 1px solid var(--line); border-radius: 5px; padding: 3px 10px; }
button { cursor: pointer; } :focus-visible { outline: 2px solid light-dark(#175cd3, #7cb3ff); outline-offset: 1px; }
.link { border: 0; padding: 0; font-weight: 600; text-align: left; text-decoration: underline; text-decoration-color: var(--line); }
.actions { display: flex; gap: 6px; } pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
.succeeded { --tone: light-dark(#067647, #4ccb8b); } .running, .handed-over { --tone: light-dark(#175cd3, #7cb3ff); }
.failed, .timed-out, .overdue, .no-handler, .unreadable { --tone: light-dark(#b42318, #ff8a80); }
.interrupted, .lease-lost { --tone: light-dark(#7a2ebf, #c9a0ff); }
.missed, .store-down, .overlap { --tone: light-dark(#a15c00, #f5b544); }
.badge { color: var(--tone); background: color-mix(in srgb, var(--tone) 13%, transparent); border-radius: 10px; padding: 1px 8px; font-size: 12px; font-weight: 600; white-space: nowrap; }
#timeline { display: grid; grid-template-columns: fit-content(200px) 1fr; gap: 5px 12px; align-items: center; margin: 8px 0; }
.name { overflow-wrap: anywhere; } .axis { display: flex; justify-content: space-between; font-size: 12px; }
.lane { position: relative; height: 24px; background: var(--page); border-radius: 4px; overflow: hidden; }
.bar { position: absolute; top: 3px; height: 18px; min-width: 5px; padding: 0; border: 0; border-radius: 2px; background: var(--tone); }
.bar.failed, .bar.timed-out, .bar.interrupted, .bar.lease-lost { z-index: 1; }
.bar.missed, .bar.store-down, .bar.overlap, .bar.paused { background: repeating-linear-gradient(45deg, var(--tone) 0 3px, transparent 3px 5px); }
dialog { width: min(960px, 88vw); background: var(--card); color: inherit; border: 1px solid var(--line); border-radius: 8px; }
dialog::backdrop { background: #0008; }`;

const SCRIPT = `(${client.toString()})()`;
const head = (...names: string[]) =>
  `<thead><tr>${names.map((name) => `<th scope="col">${name}</th>`).join('')}</tr></thead>`;
const hash = (text: string) => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

export const CONTENT_SECURITY_POLICY = `default-src 'none'; script-src ${hash(SCRIPT)}; style-src ${hash(STYLE)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`;

export const PAGE = `<!doctype html>
<html lang="en">
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Jobs and locks</title><link rel="icon" href="data:,"><style>${STYLE}</style>
<header><h1>Jobs and locks</h1><span id="summary"></span></header>
<p id="problem" role="alert"></p>
<form id="login" hidden><label>Token <input id="token" type="password" autocomplete="current-password"></label> <button>Open</button></form>
<main id="content" hidden>
  <section>
    <div class="heading"><h2>Runs by instance</h2>
      <label>Last <select id="window"><option value="60000">minute<option value="600000">10 minutes<option value="3600000">hour<option value="86400000">day<option value="604800000">week</select></label></div>
    <div id="timeline" role="img" aria-label="Recent runs of the jobs below. Each job's name opens the same as a table."></div>
    ${['succeeded', 'running', 'failed', 'interrupted', 'missed', 'paused'].map((word) => `<span class="badge ${word}">${word}</span>`).join(' ')}
  </section>
  <section>
    <div class="heading"><h2>Jobs</h2><span id="done" role="status"></span><label>Filter <input id="filter" type="search"></label></div>
    <table>${head('Job', 'Schedule', 'State', 'Holder', 'Last outcome', 'Next tick', 'Actions')}<tbody id="jobs"></tbody></table>
    <div id="pager"><button name="page" value="-1">Previous</button><span id="position"></span><button name="page" value="1">Next</button></div>
  </section>
  <section><h2>Held locks (<span id="lock-count"></span>)</h2><table>${head('Key', 'Holder', 'Expires in')}<tbody id="locks"></tbody></table></section>
</main>
<dialog id="details" aria-labelledby="selected">
  <form method="dialog" class="heading"><h2 id="selected"></h2><button>Close</button></form>
  <table>${head('Tick', 'Outcome', 'Instance', 'Attempt', 'Took', 'Error')}<tbody id="history"></tbody></table>
</dialog>
<script>${SCRIPT}</script>
</html>`;
