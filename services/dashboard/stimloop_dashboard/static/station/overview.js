// Entry point of the overview page: one tile per station.

import { getById, queryParts, setText } from "../dom.js";
import { Skeleton } from "../skeleton.js";
import { ArmingControls } from "./arming.js";
import { createEventBadges } from "./history.js";
import { renderAdvice, renderCounts, subscribeToStations } from "./station_state.js";

const tiles = new Map();

function addTile(name) {
  const root = getById("station").content.firstElementChild.cloneNode(true);
  const parts = queryParts(root);
  root.ariaLabel = `Station ${name}`;
  Object.assign(parts.name, { textContent: `Station ${name}`, href: `/stations/${name}` });
  getById("stations").append(root);
  tiles.set(name, {
    parts,
    arming: new ArmingControls(name, parts),
    skeleton: new Skeleton(parts.skeleton),
  });
  return tiles.get(name);
}

subscribeToStations({
  onUpdate(name, update, stationState) {
    const { parts, arming, skeleton } = tiles.get(name) ?? addTile(name);
    const { status } = stationState;
    const { setup } = status;
    arming.render(status);
    renderAdvice(parts.advice, status);
    parts.running.hidden = parts.title.hidden = !setup?.source;
    setText(parts.title, setup ? `${setup.patient} · ${setup.exercise}` : "");
    if (update.pose || update.isNewSession || (update.status && !status.tracking))
      skeleton.render(update.pose);
    if (update.events || update.isNewSession) {
      const { summary } = stationState;
      renderCounts(parts, summary);
      parts.latest.replaceChildren(
        summary.latest ? createEventBadges(summary.latest, setup?.practice) : "",
      );
    }
  },
  onBatchEnd() {
    getById("no-stations").hidden = tiles.size > 0;
  },
  onConnectionLost() {
    for (const { arming } of tiles.values()) arming.renderConnectionLost();
  },
});
