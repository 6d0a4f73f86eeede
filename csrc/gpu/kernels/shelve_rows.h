// op.Stash if it STASHES, and otherwise op.Fetch. A thread takes EACH columns, which is 4 or 1.

KERNEL(shelve_rows, COPY_THREADS, CopyArguments, device const Step *step, device const Row *rows, device float *value,
       device float *shelf) {
    admit_next();
    await_previous();
    const uint index = GROUP.x * COPY_THREADS + THREAD, threads = a.width / EACH;
    const uint row = index / threads, column = index % threads * EACH;
    if (row >= step->counts[COUNT_ROWS]) return;
    value += ulong(row) * a.stride + column, shelf += ulong(shelf_row(step, rows, row)) * a.width + column;
    device float *to = STASHES ? shelf : value;
    device const float *from = STASHES ? value : shelf;
    if (EACH == 4) *(device float4 *)to = *(device const float4 *)from;
    if (EACH == 1) *to = *from;
}
