// Runs on the audio thread, and posts the microphone's samples as 16-bit blocks.

const BLOCK = 4096;

registerProcessor("capture", class extends AudioWorkletProcessor {
  samples = [];

  constructor() {
    super();
    this.port.onmessage = () => this.post(true);
  }

  post(last) {
    this.port.postMessage({ block: Int16Array.from(this.samples.splice(0)), last });
  }

  process([[channel = []]]) {
    for (const sample of channel) this.samples.push(32767 * Math.max(-1, Math.min(1, sample)));
    if (this.samples.length >= BLOCK) this.post(false);
    return true;
  }
});
