// `server-everything` at $PORT, kept to loopback: it has no setting for its address.
//
//   everything-http.js [streamableHttp|sse]

import { Server } from "node:net";

const { listen } = Server.prototype;
Object.assign(Server.prototype, {
  /**
   * @this {Server}
   * @param {string} port
   * @param {() => void} listening
   */
  listen(port, listening) {
    return Reflect.apply(listen, this, [Number(port), "127.0.0.1", listening]);
  },
});

const transport = process.argv[2] ?? "streamableHttp";
await import(import.meta.resolve(`@modelcontextprotocol/server-everything/dist/transports/${transport}.js`));
