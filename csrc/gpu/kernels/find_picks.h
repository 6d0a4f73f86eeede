// Turns a list of picks into the slots that its row sees, in order and with no gaps, after their number. So attention
// spends nothing on another rank's picks, and looks up no page. A threadgroup takes a list, and a thread a run of it.
//
// Whatever a list holds, its row gets only positions that it has, and no more than it has.

// Candidate i is one of the `each` kept positions that a block can have. Returns it, or ~0 if there is none.
INLINE uint position_of(constant FindArguments &a, device const float *picks, uint i, uint each, uint own) {
    const float block = picks[i / each];
    if (!(block >= 0.0f && block <= float(own / a.block))) return ~0u;
    const Range kept = kept_in(a.heads, uint(block), a.block, own);
    return kept.first + i % each < kept.end ? kept.first + i % each : ~0u;
}

KERNEL(find_picks, ROW_THREADS, FindArguments, device const Step *step, device const Row *rows,
       device const uint *pages, device const float *picks, device uint *lists) {
    SHARED uint by_simd[ROW_THREADS / LANES];
    admit_next();
    await_previous();
    if (GROUP.x >= step->counts[COUNT_ROWS]) return;
    const uint own = rows[GROUP.x].position, room = kept_before(a.heads, own + 1), each = pieces_in(a.block, APART);
    const uint run = pieces_in(a.picks * each, ROW_THREADS), end = least((THREAD + 1) * run, a.picks * each);
    picks += ulong(GROUP.x) * a.in_stride + GROUP.y * a.picks, pages += rows[GROUP.x].table;
    lists += ulong(GROUP.x * a.heads.heads + GROUP.y) * a.list_words;

    uint count = 0;
    UNROLL_4
    for (uint i = THREAD * run; i < end; i++) count += position_of(a, picks, i, each, own) != ~0u ? 1 : 0;
    Range places = threads_before(count, by_simd, ROW_THREADS / LANES, THREAD);
    if (THREAD == 0) lists[0] = least(places.end, room);
    UNROLL_4
    for (uint i = THREAD * run; i < end; i++) {
        const uint position = position_of(a, picks, i, each, own);
        if (position != ~0u && places.first < room) lists[++places.first] = slot_of(a.heads, pages, position);
    }
}
