// Looks up a setup's capabilities in the tables that station/capabilities.py embeds in the page.

const { kinds, sources } = JSON.parse(document.getElementById("capabilities").textContent);

/** Both return an empty object if `setup` is null; the second also if it has no source. */
export const getKindCapabilities = (setup) => kinds[setup?.repetition?.kind] ?? {};
export const getSourceCapabilities = (setup) => sources[setup?.source] ?? {};
