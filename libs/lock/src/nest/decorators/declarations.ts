/** Inherited ones too. A method that overrides a decorated one without a decorator is left out, as with a plain `@Cron`. */
export function declaredOn<Declaration extends { prototype: object; property: string | symbol }>(
  instance: object,
  byPrototype: Pick<WeakMap<object, Declaration[]>, 'get'>,
): Declaration[] {
  const own = Object.getPrototypeOf(instance);
  const declarations: Declaration[] = [];
  for (let prototype = own; prototype; prototype = Object.getPrototypeOf(prototype)) {
    declarations.push(...(byPrototype.get(prototype) ?? []));
  }
  return declarations.filter(({ prototype, property }) => Reflect.get(prototype, property) === own[property]);
}
