// Caches the stored poses and signal, fetched in segments of a few seconds around the playhead.

import { sendRequest } from "../api.js";

const MAX_CACHED_SEGMENTS = 12;
const MAX_POSE_AGE_S = 0.5;

export class SegmentCache {
  #segments = new Map();
  #requestedIndices = [];
  #loading = false;
  #sessionUrl;
  #segmentDurationS;
  #onChange;
  #onError;
  hasPoses = false;

  constructor(sessionUrl, segmentDurationS, onChange, onError) {
    this.#sessionUrl = sessionUrl;
    this.#segmentDurationS = segmentDurationS;
    this.#onChange = onChange;
    this.#onError = onError;
  }

  /** One request at a time, which leaves the browser's connections free for Stop. */
  async loadAround(t) {
    const currentIndex = this.#getSegmentIndex(t);
    this.#requestedIndices = [currentIndex, currentIndex + 1, currentIndex - 1].filter(
      (index) => index >= 0,
    );
    if (this.#loading) return;
    this.#loading = true;
    try {
      for (
        let nextIndex;
        (nextIndex = this.#requestedIndices.find((index) => !this.#segments.has(index))) !==
        undefined;
      ) {
        const segment = await sendRequest(
          "GET",
          `${this.#sessionUrl}/stretch?start=${nextIndex * this.#segmentDurationS}`,
        );
        this.#segments.set(nextIndex, segment);
        this.hasPoses ||= segment.poses.length > 0;
        const evictableIndex = [...this.#segments.keys()].find(
          (index) => !this.#requestedIndices.includes(index),
        );
        if (this.#segments.size > MAX_CACHED_SEGMENTS) this.#segments.delete(evictableIndex);
        this.#onChange();
      }
    } catch (error) {
      this.#onError(error);
    }
    this.#loading = false;
  }

  isLoaded(t) {
    return this.#segments.has(this.#getSegmentIndex(t));
  }

  getSignal(t) {
    return this.#getSamplesAround(t, "signal");
  }

  getPose(t) {
    return (
      this.#getSamplesAround(t, "poses").findLast(
        (pose) => pose.t <= t && t - pose.t < MAX_POSE_AGE_S,
      ) ?? null
    );
  }

  /** Returns the previous or next frame's time, or `t` moved by MAX_POSE_AGE_S if there is none. */
  getAdjacentFrameTime(t, direction) {
    const times = this.hasPoses
      ? this.#getSamplesAround(t, "poses").map((pose) => pose.t)
      : this.getSignal(t).map(([time]) => time);
    const adjacentTime =
      direction > 0 ? times.find((time) => time > t) : times.findLast((time) => time < t);
    return adjacentTime ?? t + direction * MAX_POSE_AGE_S;
  }

  #getSegmentIndex(t) {
    return Math.floor(t / this.#segmentDurationS);
  }

  #getSamplesAround(t, field) {
    return [-1, 0, 1].flatMap(
      (offset) => this.#segments.get(this.#getSegmentIndex(t) + offset)?.[field] ?? [],
    );
  }
}
