// Acting on runs, under the name in the page's header.

import { get, request } from "../shared/api.js";

export function act(path, run, body = "{}") {
  return request(path, { scope: run.scope, id: run.id, by: document.getElementById("name").value.trim() }, { body });
}

/** How the inspector's question cards reach the store. */
export function backend(signal) {
  return {
    takesNotes: true,
    answer: async (run, question, body) => (await act("answer", run, body)).json(),
    async outcome({ scope, id }, question) {
      try {
        const [view] = await get("question", { scope, id, question: question.id }, signal);
        return view?.outcome ?? null;
      } catch (error) {
        if (error.status !== 404) throw error;
        return { text: "Its run has been deleted", by: "", arguments: question.arguments };
      }
    },
  };
}
