// The actions of an agent, as ordinary functions on Apache's SDK. ../agents.go describes them.
"use strict";

const { StateFun, messageBuilder } = require("apache-flink-statefun");

/** @typedef {import("apache-flink-statefun").Context} Context */
/** @typedef {import("apache-flink-statefun").Message} Message */
/** @typedef {{world: string, place: string, counted?: boolean, unneeded?: number}} Job */
/** @typedef {{note: string, jobs?: Job[]}} Plan */
/** @typedef {{place: string, ticket: number}} Report */

const planType = StateFun.jsonType("e2e/Plan");
const jobType = StateFun.jsonType("e2e/Job");
const reportType = StateFun.jsonType("e2e/Report");
const reportsType = StateFun.jsonType("e2e/Reports");
const scriptType = StateFun.jsonType("e2e/Script");
const taskFailedType = StateFun.jsonType("io.statefun.runtime/TaskFailed");

/**
 * @template T
 * @param {Context} context
 * @param {{typename: string, id: string}} target
 * @param {T} value
 * @param {import("apache-flink-statefun").Type<T>} valueType
 */
function send(context, { typename, id }, value, valueType) {
  context.send(messageBuilder({ typename, id, value, valueType }));
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function planner(context, message) {
  /** @type {Plan} */
  const plan = message.as(planType);
  context.storage.plan = plan;
  for (const job of plan.jobs ?? []) {
    send(context, context.self, job, jobType);
  }
}

/**
 * @param {Context} context
 * @param {Message} message
 */
async function labourer(context, message) {
  /** @type {Job} */
  const { world, place, counted, unneeded } = message.as(jobType);
  const response = await fetch(world, { method: "POST", body: JSON.stringify({ id: context.self.id, place }) });
  const ticket = await response.json();
  if (!response.ok) {
    throw new Error(`${place} is closed`);
  }
  const total = context.storage.total ?? 0;
  if (counted) {
    context.storage.total = total + 1;
  }
  send(context, context.self, { place, ticket: unneeded && total >= unneeded ? 0 : ticket }, reportType);
}

/**
 * @param {Message} message
 * @returns {Report}
 */
function reportIn(message) {
  if (message.is(reportType)) {
    return message.as(reportType);
  }
  /** @type {Job} */
  const job = JSON.parse(Buffer.from(message.as(taskFailedType).event, "base64").toString());
  return { place: job.place, ticket: 0 };
}

/**
 * @param {Context} context
 * @param {Message} message
 */
function gatherer(context, message) {
  const { storage } = context;
  const reports = [...(storage.reports ?? []), reportIn(message)];
  storage.reports = reports;
  if (reports.length !== storage.plan.jobs.length) {
    return;
  }
  if (context.caller) {
    send(context, context.caller, reports, reportsType);
  }
  send(context, { typename: "e2e/actor", id: context.self.id }, { note: storage.plan.note }, scriptType);
}

/** @param {StateFun} statefun */
exports.bindActions = (statefun) => {
  const plan = { name: "plan", type: planType };
  statefun.bind({ typename: "e2e/planner", fn: planner, specs: [plan] });
  statefun.bind({ typename: "e2e/labourer", fn: labourer, specs: [{ name: "total", type: StateFun.intType() }] });
  statefun.bind({ typename: "e2e/gatherer", fn: gatherer, specs: [plan, { name: "reports", type: reportsType }] });
};
