/** Says when Graphviz is ready, then answers each DOT text with its layout. */

import { instance } from "@viz-js/viz";

const fail = (error: unknown) => self.postMessage({ error: String(error) });

instance().then((graphviz) => {
  self.onmessage = ({ data }: MessageEvent<string>) => {
    try {
      self.postMessage(JSON.parse(graphviz.renderString(data, { format: "json0" })));
    } catch (error) {
      fail(error);
    }
  };
  self.postMessage({});
}, fail);
