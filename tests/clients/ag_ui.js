// One AG-UI thread. Each line of input asks for a run, and is answered by a line with all that the client then knows.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agent = new HttpAgent(JSON.parse(process.argv[2]));
for await (const line of createInterface(process.stdin)) {
  const { url, say, state, abortAt, ...parameters } = JSON.parse(line);
  const [events, warnings] = [[], []];
  console.warn = (...words) => warnings.push(words.join(" "));
  console.error = () => {}; // What it would print is thrown too.
  agent.url = url ?? agent.url;
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  if (state) agent.setState(state);
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === abortAt) agent.abortRun();
  };
  const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
  const known = { messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts };
  console.log(JSON.stringify({ events, warnings, error, ...known }));
}
