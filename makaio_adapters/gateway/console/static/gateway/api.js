// Requests to the gateway, with the token that this tab signed in with.

import { parse } from "./json.js";

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

// The page is at console/, so this holds under any mount.
const ROOT = new URL("..", location.href);

/** A request that was refused, or that got no reply. The latter has the status 0. */
export class RequestError extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} message
   */
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** Whether the same request would be refused again. */
  get isFinal() {
    return this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem("token", token);
}

export function getToken() {
  return sessionStorage.getItem("token");
}

/**
 * A route's URL. Each segment and value is escaped.
 * @param {string[]} segments
 * @param {Query} [query]
 */
export function url(segments, query = {}) {
  const result = new URL(segments.map(encodeURIComponent).join("/"), ROOT);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) result.searchParams.set(name, String(value));
  }
  return result;
}

export function unreachable() {
  return new RequestError(0, "unreachable", "The server cannot be reached.");
}

/**
 * A successful response. A refused token is also announced as the window's event `unauthorized`.
 * @param {URL} target
 * @param {RequestInit} options
 */
export async function send(target, options) {
  const headers = { Authorization: `Bearer ${getToken()}`, "Content-Type": "application/json" };
  const response = await fetch(target, { ...options, headers }).catch(() => {
    throw unreachable();
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  // A proxy's error is a page of its own.
  const proxy = { code: "proxy", message: `The server answered with status ${response.status}.` };
  const { error = proxy } = await response.json().catch(() => ({}));
  throw new RequestError(response.status, error.code, error.message);
}

/**
 * The reply's JSON.
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {URL} target
 * @param {object} [body]
 */
export async function request(method, target, body) {
  const response = await send(target, { method, body: JSON.stringify(body) });
  const text = await response.text().catch(() => {
    throw unreachable();
  });
  return parse(text);
}
