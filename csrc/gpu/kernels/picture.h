// What the kernels that go over an op.Map share. Memory bounds them all.

// Where a pixel's channels start. A shelf has more bytes than 32 bits count.
INLINE ulong pixel_at(constant MapArguments &a, uint y, uint x) { return ulong(y * a.width + x) * a.channels; }
