import { useEffect, useRef, useState } from 'preact/hooks';
import { hasToken, setToken } from '../token.js';

export function SignIn({ onEntered }: { onEntered: () => void }) {
  const [text, setText] = useState('');
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  function submit(event: Event) {
    event.preventDefault();
    setToken(text);
    onEntered();
  }
  return (
    <main class="sign-in">
      <h1>Jobs and locks</h1>
      <form onSubmit={submit}>
        <label>
          Token{' '}
          <input
            ref={input}
            type="password"
            autocomplete="current-password"
            value={text}
            onInput={(event) => setText(event.currentTarget.value)}
          />
        </label>
        <button class="primary">Open</button>
      </form>
      <p role="alert" class="bad">
        {hasToken() && 'The token is wrong.'}
      </p>
    </main>
  );
}
