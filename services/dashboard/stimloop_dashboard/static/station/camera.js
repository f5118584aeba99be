// Streams this browser's camera. The capture service issues tickets (flow-control credits), and one
// frame is sent per ticket, so frames never queue.

import { openSocket } from "../api.js";

const MAX_FRAME_SIDE_PX = 960;
const RECONNECT_DELAY_MS = 400;
const CLOSE_CODE_CAMERA_IN_USE = 4409;
const ERROR_MESSAGES = {
  NotAllowedError:
    "The browser may not use the camera. Allow it beside the address bar, and try again.",
  NotFoundError: "This device has no camera. Plug one in, and try again.",
  NotReadableError: "Another program is using the camera. Close it, and try again.",
};

/** Only the tab that started a session opens its camera automatically. Others may be observers. */
export const claimCamera = (session) => sessionStorage.setItem("filming", session);
export const hasClaimedCamera = (session) => sessionStorage.getItem("filming") === session;

export class Camera {
  errorMessage = "";
  #station;
  #video;
  #abortController = null;

  constructor(station, video) {
    this.#station = station;
    this.#video = video;
    addEventListener("beforeunload", (event) => this.isActive && event.preventDefault());
  }

  get isActive() {
    return this.#abortController !== null;
  }

  async listDevices() {
    const devices = await navigator.mediaDevices.enumerateDevices();
    return devices.filter(({ kind }) => kind === "videoinput");
  }

  get deviceId() {
    return this.#video.srcObject?.getVideoTracks()[0].getSettings().deviceId;
  }

  async start(session, requestedDeviceId) {
    this.stop();
    claimCamera(session);
    const { signal } = (this.#abortController = new AbortController());
    try {
      if (!navigator.mediaDevices)
        throw new Error("A browser lends its camera only to an https address.");
      const deviceId = requestedDeviceId
        ? { exact: requestedDeviceId }
        : (localStorage.getItem("camera") ?? undefined);
      const constraints = { deviceId, width: 1280, height: 720, frameRate: 30 };
      const stream = await navigator.mediaDevices.getUserMedia({ video: constraints });
      const [track] = stream.getVideoTracks();
      if (signal.aborted) return track.stop();
      signal.addEventListener("abort", () => track.stop());
      track.onended = () => this.stop("The camera was lost. Check its cable, and try again.");
      this.#video.srcObject = stream;
      this.#video.hidden = false;
      await this.#video.play();
      localStorage.setItem("camera", this.deviceId);
      this.#streamFrames(session, signal);
    } catch (error) {
      if (!signal.aborted) this.stop(ERROR_MESSAGES[error.name] ?? error.message);
    }
  }

  stop(errorMessage = "") {
    this.errorMessage = errorMessage;
    this.#abortController?.abort();
    this.#abortController = this.#video.srcObject = null;
    this.#video.hidden = true;
  }

  #streamFrames(session, signal) {
    const video = this.#video;
    const encoder = new Worker(new URL("encoder.js", import.meta.url));
    let socket;
    let tickets = [];
    let pendingFrame = null;

    const connect = () => {
      if (signal.aborted) return;
      socket = openSocket(`/api/stations/${this.#station}/camera?session=${session}`);
      socket.binaryType = "arraybuffer";
      socket.onmessage = ({ data }) => {
        tickets.push([new DataView(data).getFloat64(0), performance.now() / 1000]);
        this.errorMessage = "";
      };
      socket.onclose = ({ code }) => {
        tickets = [];
        if (code === CLOSE_CODE_CAMERA_IN_USE)
          this.errorMessage = "Another page is already sending its camera.";
        setTimeout(connect, RECONNECT_DELAY_MS);
      };
    };

    async function captureFrame(now, { captureTime, presentationTime }) {
      if (signal.aborted) return;
      video.requestVideoFrameCallback(captureFrame);
      if (pendingFrame || !tickets.length) return;
      const header = new DataView(new ArrayBuffer(24));
      const times = [...tickets.shift(), Math.min(now, captureTime ?? presentationTime) / 1000];
      times.forEach((time, index) => header.setFloat64(8 * index, time));
      pendingFrame = { header, socket };
      const scale = Math.min(1, MAX_FRAME_SIDE_PX / Math.max(video.videoWidth, video.videoHeight));
      const size = [video.videoWidth, video.videoHeight].map((side) => Math.round(side * scale));
      try {
        const bitmap = await createImageBitmap(video);
        encoder.postMessage({ bitmap, size }, [bitmap]);
      } catch {
        pendingFrame = null;
        socket.close(); // The ticket is consumed, and the capture service accepts no later one instead.
      }
    }

    encoder.onmessage = ({ data: jpeg }) => {
      if (pendingFrame.socket.readyState === WebSocket.OPEN)
        pendingFrame.socket.send(new Blob([pendingFrame.header, jpeg]));
      pendingFrame = null;
    };
    signal.addEventListener("abort", () => {
      encoder.terminate();
      socket.close();
    });
    connect();
    video.requestVideoFrameCallback(captureFrame);
  }
}
