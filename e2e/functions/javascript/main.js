// Serves the functions of the end-to-end tests on Apache's JavaScript SDK. ../functions.go describes them.
// Usage: node main.js HOST:PORT [upgraded]
"use strict";

const http = require("node:http");
const { StateFun, messageBuilder, egressMessageBuilder } = require("apache-flink-statefun");
const { bindActions } = require("./agents.js");
const { bindHerald } = require("./streams.js");

/** @typedef {import("apache-flink-statefun").Address} Address */
/** @typedef {import("apache-flink-statefun").Context} Context */
/** @typedef {import("apache-flink-statefun").Message} Message */
/** @typedef {{function?: string, id: string, script: Script, delayMillis?: number, token?: string}} Send */
/** @typedef {{topic: string, payload: string}} EgressRecord */
/** @typedef {{send?: Send, cancel?: string, answer?: string, publish?: EgressRecord, fail?: string}} Step */
/** @typedef {{note: string, steps?: Step[]}} Script */
/** @typedef {{id: string, delayMillis?: number}} Hop */
/** @typedef {{stream: string, number: number, route?: Hop[], ballast?: number, padding?: string}} Parcel */

const TTL_MILLIS = 1500;

const unsetType = StateFun.jsonType("e2e/Unset");
const presenceType = StateFun.jsonType("e2e/Presence");
const scriptType = StateFun.jsonType("e2e/Script");
const parcelType = StateFun.jsonType("e2e/Parcel");
const recordType = StateFun.jsonType("io.statefun.playground/EgressRecord");

const swapStates = [
  { name: "bool", type: StateFun.booleanType() },
  { name: "int", type: StateFun.intType() },
  { name: "float", type: StateFun.floatType() },
  { name: "string", type: StateFun.stringType() },
];

const [listen, release] = process.argv.slice(2);
const upgraded = release === "upgraded";

/**
 * @template T
 * @param {Context} context
 * @param {T} value
 * @param {import("apache-flink-statefun").Type<T>} valueType
 */
function reply(context, value, valueType) {
  if (context.caller) {
    context.send(messageBuilder({ typename: context.caller.typename, id: context.caller.id, value, valueType }));
  }
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function counter(context, message) {
  context.storage.count = (context.storage.count ?? 0) + 1;
  if (upgraded) {
    context.storage.last = message.asString();
  }
  reply(context, context.storage.count, StateFun.intType());
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function swap(context, message) {
  const state = swapStates.find(({ type }) => message.is(type));
  if (!state) {
    for (const { name } of swapStates) {
      context.storage[name] = null;
    }
    reply(context, {}, unsetType);
    return;
  }
  const previous = context.storage[state.name];
  reply(context, previous ?? {}, previous === null ? unsetType : state.type);
  context.storage[state.name] = message.as(state.type);
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function expiring(context, message) {
  const { storage } = context;
  if (message.asString() === "write") {
    storage.after_write = storage.after_call = storage.forever = true;
  }
  const presence = { afterWrite: !!storage.after_write, afterCall: !!storage.after_call, forever: !!storage.forever };
  reply(context, presence, presenceType);
}

/** @param {Address | null} address */
function path(address) {
  return address ? `${address.typename}/${address.id}` : "";
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function actor(context, message) {
  /** @type {Script} */
  const script = message.as(scriptType);
  const entry = { note: script.note, self: path(context.self), caller: path(context.caller), unixMilli: Date.now() };
  context.storage.journal = [...(context.storage.journal ?? []), entry];

  for (const step of script.steps ?? []) {
    if (step.send) {
      send(context, step.send);
    } else if (step.cancel) {
      context.cancelDelayedMessage(step.cancel);
    } else if (step.answer) {
      reply(context, step.answer, StateFun.stringType());
    } else if (step.publish) {
      const typename = "io.statefun.playground/egress";
      context.send(egressMessageBuilder({ typename, value: step.publish, valueType: recordType }));
    } else {
      throw new Error(step.fail);
    }
  }
}

/**
 * @param {Context} context
 * @param {Send} step
 */
function send(context, { function: typename = "e2e/actor", id, script, delayMillis = 0, token }) {
  const message = messageBuilder({ typename, id, value: script, valueType: scriptType });
  if (delayMillis > 0 || token) {
    context.sendAfter(delayMillis, message, token);
  } else {
    context.send(message);
  }
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function ledger(context, message) {
  /** @type {Parcel} */
  const parcel = message.as(parcelType);
  /** @type {Record<string, [number, number][]> | null} */
  let receipts = context.storage.receipts;
  if (receipts === null) {
    receipts = {};
    context.storage.ballast = "x".repeat(parcel.ballast ?? 0);
  }
  const runs = (receipts[parcel.stream] ??= []);
  const last = runs.at(-1);
  if (last && last[1] === parcel.number - 1) {
    last[1] = parcel.number;
  } else {
    runs.push([parcel.number, parcel.number]);
  }
  context.storage.receipts = receipts;

  const [hop, ...route] = parcel.route ?? [];
  if (!hop) {
    return;
  }
  const next = messageBuilder({ typename: "e2e/ledger", id: hop.id, value: { ...parcel, route }, valueType: parcelType });
  if (hop.delayMillis) {
    context.sendAfter(hop.delayMillis, next);
  } else {
    context.send(next);
  }
}

const statefun = new StateFun();
statefun.bind({
  typename: "e2e/counter",
  fn: counter,
  specs: [{ name: "count", type: StateFun.intType() }, ...(upgraded ? [{ name: "last", type: StateFun.stringType() }] : [])],
});
statefun.bind({ typename: "e2e/swap", fn: swap, specs: swapStates });
statefun.bind({
  typename: "e2e/expiring",
  fn: expiring,
  specs: [
    { name: "after_write", type: StateFun.booleanType(), expireAfterWrite: TTL_MILLIS },
    { name: "after_call", type: StateFun.booleanType(), expireAfterCall: TTL_MILLIS },
    { name: "forever", type: StateFun.booleanType() },
  ],
});
statefun.bind({ typename: "e2e/actor", fn: actor, specs: [{ name: "journal", type: StateFun.jsonType("e2e/Journal") }] });
statefun.bind({
  typename: "e2e/ledger",
  fn: ledger,
  specs: [
    { name: "receipts", type: StateFun.jsonType("e2e/Receipts") },
    { name: "ballast", type: StateFun.stringType() },
  ],
});
bindActions(statefun);
bindHerald(statefun);

const { hostname, port } = new URL(`http://${listen}`);
http.createServer(statefun.handler()).listen(Number(port), hostname, () => console.log("serving functions"));
