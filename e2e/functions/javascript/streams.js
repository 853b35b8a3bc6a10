// The herald, which ../streams.go describes.
"use strict";

const { StateFun, egressMessageBuilder } = require("apache-flink-statefun");

/**
 * @param {import("apache-flink-statefun").Context} context
 * @param {import("apache-flink-statefun").Message} message
 */
function herald(context, message) {
  const typename = "io.statefun.runtime/stream";
  context.send(egressMessageBuilder({ typename, value: message.asString(), valueType: StateFun.stringType() }));
}

/** @param {StateFun} statefun */
function bindHerald(statefun) {
  statefun.bind({ typename: "e2e/herald", fn: herald, specs: [] });
}

module.exports = { bindHerald };
