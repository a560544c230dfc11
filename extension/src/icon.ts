import { LabIcon } from "@jupyterlab/ui-components";

/** Layers that narrow. */
export const icon = new LabIcon({
  name: "jupyterlab-hndl:network",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon-selectable" fill="#7e57c2">
      <rect x="2" y="3" width="20" height="4.5" rx="1.5"/><rect x="5" y="9.75" width="14" height="4.5" rx="1.5"/>
      <rect x="8" y="16.5" width="8" height="4.5" rx="1.5"/><rect x="11.25" y="6" width="1.5" height="12"/>
    </g></svg>`,
});
