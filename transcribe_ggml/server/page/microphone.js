// Opens the microphone, and gives its samples in 16-bit blocks.

const CAUSES = {
  NotAllowedError: "it is not allowed here; allow it in the browser's settings for this site",
  NotFoundError: "this device has none; plug one in",
  NotReadableError: "another program is using it, or the system denies it",
};

// `onLost` is called if it is unplugged, or the permission is taken back.
export async function openMicrophone(onBlock, onLost) {
  if (!navigator.mediaDevices) throw new Error("browsers offer the microphone only on localhost or over HTTPS");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(`cannot use the microphone: ${CAUSES[error.name] ?? error.message}`);
  });
  const [track] = stream.getTracks(), context = new AudioContext();
  const release = () => (track.stop(), context.close());
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
    release();
    throw new Error("the connection to the server was lost");
  });
  const node = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  const closed = new Promise((resolve) => {
    node.port.onmessage = ({ data: { block, last } }) => {
      onBlock(block);
      if (!last) return;
      node.port.onmessage = null;
      resolve(release());
    };
  });
  track.onended = onLost;
  context.createMediaStreamSource(stream).connect(node);
  return {
    rate: context.sampleRate,
    close() {
      node.port.postMessage("flush");
      return closed;
    },
  };
}
