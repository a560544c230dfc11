/** Small checkers for JSON, which combine. Each returns its value with a type, or throws. */

export type Reader<T> = (value: unknown) => T;

export function checked<T>(test: (value: unknown) => boolean): Reader<T> {
  return (value) => {
    if (!test(value)) throw new TypeError("the saved network is damaged");
    return value as T;
  };
}

export const text = checked<string>((value) => typeof value === "string");
export const flag = checked<boolean>((value) => typeof value === "boolean");
export const whole = checked<number>((value) => Number.isInteger(value) && (value as number) >= 0);
export const array = checked<unknown[]>(Array.isArray);

export function below(end: number): Reader<number> {
  return checked((value) => whole(value) < end);
}

export function maybe<T>(read: Reader<T>): Reader<T | null> {
  return (value) => (value === null ? null : read(value));
}

export function list<T>(read: Reader<T>): Reader<T[]> {
  return (value) => array(value).map((item) => read(item));
}

/** A position in `items`, which gives that item. */
export function among<T>(items: T[]): Reader<T> {
  return (value) => items[below(items.length)(value)];
}

/**
 * A list whose values are the given fields, in order. Values past the known ones are ignored, so that a later writer
 * may add some without a new version.
 */
export function row<T>(fields: { [K in keyof T]: Reader<T[K]> }): Reader<T> {
  const readers = Object.entries<Reader<unknown>>(fields);
  return (value) => Object.fromEntries(readers.map(([name, read], index) => [name, read(array(value)[index])])) as T;
}
