// Blobs of mono 16-bit samples as a WAV file. It refers to them, and copies nothing.

export function wav(blobs, rate) {
  const size = blobs.reduce((sum, blob) => sum + blob.size, 0);
  const [PCM, CHANNELS, BYTES] = [1, 1, 2];
  const format = [Uint16Array.of(PCM, CHANNELS), Uint32Array.of(rate, rate * BYTES), Uint16Array.of(BYTES, 8 * BYTES)];
  const head = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", Uint32Array.of(16), ...format, "data", Uint32Array.of(size)];
  return new Blob([...head, ...blobs], { type: "audio/wav" });
}
