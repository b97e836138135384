// Calls to the node. Credentials stay in this tab and go in a header, so no other site can make use of them.

const KEY = "geminga-authorization";
const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string>} parameters
 * @returns {Promise<T>}
 */
export async function ask(route, parameters = {}) {
  const authorization = sessionStorage.getItem(KEY);
  const response = await fetch(`console/api/${route}?${new URLSearchParams(parameters)}`, {
    headers: authorization ? { authorization } : {},
    credentials: "omit",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Refusal(0, "The node does not answer. Trying again.");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ reason: `HTTP status ${response.status}` }));
  throw new Refusal(response.status, refusal.reason);
}

/**
 * @param {string} user Empty if the secret is a token.
 * @param {string} secret
 */
export function signIn(user, secret) {
  const pair = String.fromCharCode(...new TextEncoder().encode(`${user}:${secret}`));
  sessionStorage.setItem(KEY, user ? `Basic ${btoa(pair)}` : `Bearer ${encodeURI(secret.trim())}`);
}

export function signOut() {
  sessionStorage.removeItem(KEY);
}

export function isSignedIn() {
  return sessionStorage.getItem(KEY) !== null;
}
