// Numbers, times and elements. Data reaches the screen only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);

/** Make an element from its tag and classes, such as "span.dot". Children that are empty are left out. */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.className = classes.join(" ");
  made.append(...children.filter(Boolean));
  return made;
}

/** Set the text of elements, by their ids. A screen reader speaks each change, so make none that is needless. */
function showTexts(texts) {
  for (const [id, text] of Object.entries(texts))
    if (byId(id).textContent !== (text || "")) byId(id).textContent = text || "";
}

/** A user's text, kept from changing the direction of what is around it. */
const quoted = (text) => element("bdi", text);

const joined = (separator, ...texts) => texts.filter(Boolean).join(separator);
const whole = (value) => Math.round(value).toLocaleString("en-US");
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const scoreText = (score) => (score < 100 ? score.toFixed(1) : number(score, 3));

function number(value, digits = 4) {
  const size = Math.abs(value);
  const isExtreme = size >= 1e15 || (size > 0 && size < 1e-6);
  let text =
    size < 10 ** digits ? value.toLocaleString("en-US", { maximumSignificantDigits: digits }) : whole(value);
  if (isExtreme) text = value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  return text.replaceAll("-", "−");
}

/** A value with all its digits, unless there are so many that it was computed rather than written. */
function exact(value) {
  const digits = value.toExponential().replace(/^-|\.|e.*/g, "").length;
  return number(value, digits < 15 ? digits : 8);
}

/** A share as a percentage. */
const percentText = (share, digits = 3) => `${number(100 * share, digits)}%`;

/** How a field's values are written, and the least and most that they can be. Intervals have shares and counts. */
function unitOf(field, { every }) {
  if (every && field.includes("=") && !field.endsWith("}"))
    return { text: percentText, value: percentText, limits: [0, 1], isShare: true };
  const limits = [every && field === "count" ? 0 : -Infinity, Infinity];
  return { text: number, value: every ? (value) => number(value, 6) : exact, limits };
}

/** How many digits it takes to tell two numbers apart, and one more. */
function digitsBetween(a, b) {
  let digits = 3;
  while (digits < 15 && a !== b && a.toPrecision(digits) === b.toPrecision(digits)) digits++;
  return digits + 1;
}

const expectedText = (value, expected, unit) =>
  `expected ${unit.text(clamp(expected, ...unit.limits), digitsBetween(value, expected))}`;

function duration(seconds) {
  const fits = ([, size]) => seconds >= 2 * size || (seconds === size && size < 86400);
  const [name, size] = Object.entries({ days: 86400, h: 3600, min: 60 }).find(fits) ?? ["s", 1];
  return `${number(Math.max(seconds, 0) / size, 2)} ${name}`;
}

const isoTime = (seconds) => new Date(seconds * 1000).toISOString().replace("T", " ").replace("Z", "");

/** A time to the microsecond, without the zeros at its end. */
function timeText(seconds) {
  const micros = Math.round(seconds * 1e6);
  const floor = Math.floor(micros / 1e6);
  const fraction = String(micros - floor * 1e6).padStart(6, "0");
  return `${isoTime(floor).slice(0, -3)}${fraction}`.replace(/(:00)?\.0+$|0+$/, "");
}

/** The inverse of `isoTime`, for the times of a zoomed axis, which may be cut short. */
function secondsOf(text) {
  const [year, month = 1, day = 1, hour = 0, minute = 0, second = 0] = text.split(/[- :]/).map(Number);
  return Date.UTC(year, month - 1, day, hour, minute) / 1000 + second;
}

/** Say where a stretch of a key lies: between two times, rows or offsets. */
function placeText(timed, partition, start, end) {
  if (timed) {
    const [first, last] = [start, end].map(timeText);
    const sameDay = first.slice(0, 10) === last.slice(0, 10);
    return `${first}${first === last ? "" : ` to ${sameDay ? last.slice(11) : last}`} UTC`;
  }
  const unit = partition === null ? "row" : "offset";
  return start === end ? `${unit} ${whole(start)}` : `${unit}s ${whole(start)} to ${whole(end)}`;
}
