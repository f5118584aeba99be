// Web worker that encodes frames as JPEG, so that the main thread stays responsive to Stop.

const JPEG_QUALITY = 0.8;
const canvas = new OffscreenCanvas(1, 1);
const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true });

onmessage = async ({ data: { bitmap, size } }) => {
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  context.drawImage(bitmap, 0, 0, ...size);
  bitmap.close();
  postMessage(await canvas.convertToBlob({ type: "image/jpeg", quality: JPEG_QUALITY }));
};
