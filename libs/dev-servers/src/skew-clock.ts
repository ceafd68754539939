// Preload with `node --import`: sets this process's wall clock off by CLOCK_SKEW milliseconds, which may change later.
const RealDate = Date;
const now = () => RealDate.now() + Number(process.env.CLOCK_SKEW ?? 0);

globalThis.Date = new Proxy(RealDate, {
  construct: (target, args, newTarget) => Reflect.construct(target, args.length ? args : [now()], newTarget),
  get: (target, name) => (name === 'now' ? now : Reflect.get(target, name)),
});

export {};
