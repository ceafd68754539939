import { render } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { JobPage } from './job/job-page.js';
import { OverviewPage } from './overview/overview-page.js';
import { takeTokenFromAddress } from './token.js';

const jobInAddress = () => new URLSearchParams(location.search).get('job');

function App() {
  const [job, setJob] = useState(jobInAddress);
  useEffect(() => window.addEventListener('popstate', () => setJob(jobInAddress())), []);
  return job ? <JobPage key={job} jobKey={job} /> : <OverviewPage />;
}

takeTokenFromAddress();
window.addEventListener('hashchange', takeTokenFromAddress);
render(<App />, document.getElementById('app')!);
