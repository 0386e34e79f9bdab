// Records the microphone, and keeps what it heard so that words can be played back.

export async function openMicrophone(onBlock) {
  if (!navigator.mediaDevices) throw new Error("browsers offer the microphone only on localhost or over HTTPS");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const context = new AudioContext(), blocks = [];
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const node = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  const closed = new Promise((resolve) => {
    node.port.onmessage = ({ data: { block, last } }) => {
      blocks.push(block);
      onBlock(block);
      if (!last) return;
      node.port.onmessage = null;
      for (const track of stream.getTracks()) track.stop();
      resolve(context.close());
    };
  });
  context.createMediaStreamSource(stream).connect(node);
  return {
    rate: context.sampleRate,
    wav: () => wav(blocks, context.sampleRate),
    close() {
      node.port.postMessage("flush");
      return closed;
    },
  };
}

function wav(blocks, rate) {
  const size = blocks.reduce((sum, block) => sum + block.byteLength, 0);
  const [PCM, CHANNELS, BYTES] = [1, 1, 2];
  const format = [Uint16Array.of(PCM, CHANNELS), Uint32Array.of(rate, rate * BYTES), Uint16Array.of(BYTES, 8 * BYTES)];
  const head = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", Uint32Array.of(16), ...format, "data", Uint32Array.of(size)];
  return new Blob([...head, ...blocks], { type: "audio/wav" });
}
