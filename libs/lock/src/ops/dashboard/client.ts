/// <reference lib="dom" />
import type { HistoryEntry } from '../../jobs/record/history.js';
import type { DashboardState } from './overview.js';

/** Runs in the browser from its own source text, so it uses nothing from outside itself. Dates arrive as text. */
export function client(): void {
  type Child = Node | string | undefined | false;
  const byId = <T extends HTMLElement = HTMLInputElement>(id: string) => document.getElementById(id) as T;
  const view = { page: 0, job: '', request: 0 };

  /** Everything reaches the page through here, as text nodes and properties, never as markup. */
  function make<Tag extends keyof HTMLElementTagNameMap>(
    tag: Tag,
    properties: Partial<HTMLElementTagNameMap[Tag]>,
    ...children: Child[]
  ) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children.filter((child): child is Node | string => Boolean(child)));
    return element;
  }
  const row = (...cells: Child[]) => make('tr', {}, ...cells.map((cell) => make('td', {}, cell || '–')));
  const badge = (word: string) => make('span', { className: `badge ${word}` }, word);
  const at = (time: unknown) => new Date(time as string).getTime();
  const when = (time: unknown) => {
    const date = new Date(time as string);
    return date.toDateString() === new Date().toDateString()
      ? date.toLocaleTimeString([], { hour12: false })
      : date.toLocaleString([], { hour12: false });
  };
  const span = (ms: number) =>
    ms < 1000
      ? `${Math.round(ms)} ms`
      : ms < 120_000
        ? `${Math.round(ms / 1000)} s`
        : ms < 7_200_000
          ? `${Math.round(ms / 60_000)} min`
          : `${Math.round(ms / 3_600_000)} h`;
  const ticks = ({ scheduledAt, until }: HistoryEntry) =>
    until && until !== scheduledAt ? `${when(scheduledAt)} to ${when(until)}` : when(scheduledAt);

  /** Leaves unchanged parts alone, so that focus, a selection or a click under way survives the refresh. */
  function patch(parent: Element, children: Node[]): void {
    children.forEach((child, index) => {
      const old = parent.childNodes[index];
      if (!old) parent.append(child);
      else if (old.isEqualNode(child)) return;
      else if (old.nodeName === child.nodeName && /^T[RD]$/.test(old.nodeName)) {
        patch(old as Element, Array.from(child.childNodes));
      } else old.replaceWith(child);
    });
    while (parent.childNodes.length > children.length) parent.lastChild!.remove();
  }

  function button(action: string, key: string, label: string, className = '') {
    const element = make('button', { value: key, name: action, className }, label);
    if (action !== 'show') element.setAttribute('aria-label', `${label} ${key}`);
    return element;
  }

  function timeline({ jobs, now }: DashboardState): Node[] {
    const length = Number(byId('window').value);
    const lanes = new Map<string, Node[]>([['not run', []]]);
    for (const { key, history = [] } of jobs) {
      for (const entry of history.toReversed()) {
        const from = at(entry.startedAt ?? entry.scheduledAt);
        const to = entry.endedAt || entry.until ? at(entry.endedAt ?? entry.until) : now;
        if (to < now - length || entry.outcome === 'rescheduled') continue;
        const bar = make('button', {
          className: `bar ${entry.outcome}`,
          name: 'show',
          value: key,
          tabIndex: -1,
          title: `${key}, ${ticks(entry)}: ${entry.outcome}`,
        });
        const left = Math.max(0, 1 - (now - from) / length);
        bar.style.left = `${100 * left}%`;
        bar.style.width = `${100 * (1 - (now - to) / length - left)}%`;
        const lane = entry.instance ?? 'not run';
        lanes.set(lane, [...(lanes.get(lane) ?? []), bar]);
      }
    }
    const names = [...lanes.keys()].slice(1).sort().concat('not run');
    const axis = make(
      'div',
      { className: 'axis' },
      ...[1, 0.5, 0].map((part) => make('span', {}, when(now - part * length))),
    );
    return [
      ...names.flatMap((name) => [
        make('div', { className: 'name' }, name),
        make('div', { className: 'lane' }, ...lanes.get(name)!),
      ]),
      make('div', {}),
      axis,
    ];
  }

  function render(state: DashboardState): void {
    const { name, value } = document.activeElement as HTMLButtonElement;
    byId('summary').textContent = `${state.total} jobs, ${state.troubled} needing attention · ${state.store}`;
    patch(byId('timeline'), timeline(state));
    patch(
      byId('jobs'),
      state.jobs.map((job) =>
        row(
          button('show', job.key, job.key, 'link'),
          job.words,
          badge(job.state),
          job.holder &&
            `${job.holder}${job.progress ? `, ${[job.progress.done, job.progress.total ?? '?'].join(' of ')}` : ''}`,
          job.last &&
            make(
              'span',
              {},
              badge(job.last.outcome),
              ` ${when(job.last.until ?? job.last.scheduledAt)}`,
              job.last.instance && ` on ${job.last.instance}`,
            ),
          job.nextTick && when(job.nextTick),
          make(
            'span',
            { className: 'actions' },
            job.paused ? button('resume', job.key, 'Resume') : button('pause', job.key, 'Pause'),
            button('trigger', job.key, 'Trigger'),
          ),
        ),
      ),
    );
    view.page = state.page;
    byId('pager').hidden = state.pages === 1;
    byId('position').textContent = `Page ${state.page + 1} of ${state.pages}`;
    byId('lock-count').textContent =
      state.lockCount > state.locks.length
        ? `first ${state.locks.length} of ${state.lockCount}`
        : String(state.lockCount);
    patch(
      byId('locks'),
      state.locks.map(({ key, holder, expiresIn }) => row(key, holder, span(expiresIn))),
    );
    patch(
      byId('history'),
      state.history.map((entry) =>
        row(
          ticks(entry),
          badge(entry.outcome),
          entry.instance,
          entry.attempt ? `${entry.attempt}${entry.manual ? ', manual' : ''}` : '',
          entry.endedAt && span(at(entry.endedAt) - at(entry.startedAt)),
          entry.error && make('pre', {}, entry.error),
        ),
      ),
    );

    // The focused button was redrawn: Pause may have become Resume, and rows move.
    const kind = (action: string) => action.replace('resume', 'pause');
    const now = document.activeElement as HTMLButtonElement;
    if (name && (now.name !== name || now.value !== value)) {
      Array.from(byId('jobs').querySelectorAll('button'))
        .find((other) => other.value === value && kind(other.name) === kind(name))
        ?.focus();
    }
  }

  async function call(path: string, query: Record<string, string>, method = 'GET') {
    const headers = { 'X-Exclusive-Cron': sessionStorage.getItem('exclusive-cron') ?? 'page' };
    const response = await fetch(
      `${location.pathname.replace(/\/$/, '')}/${path}?${new URLSearchParams(query).toString()}`,
      { method, headers },
    );
    byId('login').hidden = response.status !== 401;
    byId('content').hidden = response.status === 401;
    const body = await response.json();
    if (!response.ok) {
      throw new Error(
        response.status === 401 && !sessionStorage.getItem('exclusive-cron') ? '' : body.message,
      );
    }
    return body;
  }

  async function refresh(): Promise<void> {
    const request = ++view.request;
    try {
      const state = await call('state', {
        filter: byId('filter').value,
        page: String(view.page),
        job: view.job,
      });
      if (request === view.request) render(state);
      byId('problem').textContent = '';
    } catch (error) {
      byId('problem').textContent = (error as Error).message;
    }
  }

  async function act({ name, value }: HTMLButtonElement): Promise<void> {
    if (name === 'page') view.page += Number(value);
    else if (name === 'show') {
      byId('selected').textContent = view.job = value;
      byId('history').replaceChildren();
      byId<HTMLDialogElement>('details').showModal();
    } else if (name !== 'trigger' || confirm(`Run ${value} now?`)) {
      byId('done').textContent = await call(name, { job: value }, 'POST').then(
        () => `${value}: ${name} done`,
        (error: Error) => `${value}: ${name} failed. ${error.message}`,
      );
    }
    await refresh();
  }

  async function poll(): Promise<void> {
    if (!document.hidden) await refresh();
    setTimeout(() => void poll(), 1000);
  }

  // A token in the fragment never reaches a server's log.
  if (location.hash) sessionStorage.setItem('exclusive-cron', location.hash.slice(1));
  history.replaceState(null, '', location.pathname);
  byId('login').addEventListener('submit', (event) => {
    event.preventDefault();
    sessionStorage.setItem('exclusive-cron', byId('token').value.trim());
    void refresh();
  });
  byId('content').addEventListener(
    'click',
    ({ target }) => void (target instanceof HTMLButtonElement && target.name && act(target)),
  );
  byId('content').addEventListener('input', () => void refresh());
  byId('details').addEventListener('close', () => (view.job = ''));
  void poll();
}
