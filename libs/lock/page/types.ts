import type { JobDetails } from '../src/jobs/job-queries.js';
import type { HistoryEntry } from '../src/jobs/record/history.js';
import type { JobView, OverviewView, PreviewView, ShownJob } from '../src/ops/dashboard/views.js';

export type { ActionResult } from '../src/ops/actions.js';
export type { Header } from '../src/ops/dashboard/dashboard-api.js';

/** A value after a trip through JSON. */
type Sent<T> = T extends Date ? string : T extends object ? { [Field in keyof T]: Sent<T[Field]> } : T;

export type Overview = Sent<OverviewView>;
export type JobPageData = Sent<JobView>;
export type Preview = Sent<PreviewView>;
export type Details = Sent<JobDetails>;
export type Job = Sent<ShownJob>;
export type Entry = Sent<HistoryEntry>;
