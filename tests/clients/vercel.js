// The Vercel AI SDK with its default settings, which include two retries. Each line of input is one call.

import { createInterface } from "node:readline";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, streamText } from "ai";

const model = createOpenAICompatible({ name: "covey", ...JSON.parse(process.argv[2]) })("team");
for await (const line of createInterface(process.stdin)) {
  const { stream, ...call } = JSON.parse(line);
  const outcome = { text: "", error: null };
  const onError = ({ error }) => (outcome.error = error.message);
  try {
    if (stream) for await (const piece of streamText({ model, onError, ...call }).textStream) outcome.text += piece;
    else outcome.text = (await generateText({ model, ...call })).text;
  } catch (error) {
    onError({ error });
  }
  console.log(JSON.stringify(outcome));
}
