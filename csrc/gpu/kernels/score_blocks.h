// Ranks each block of an op.Pick by the best of its grains. The grid is blocks by lists by rows.

KERNEL(score_blocks, COPY_THREADS, ScoreArguments, device const Step *step, device const Row *rows,
       device uint *scratch) {
    admit_next();
    await_previous();
    const uint row = a.board.first_row + GROUP.z, block = GROUP.x * COPY_THREADS + THREAD;
    if (row >= step->counts[COUNT_ROWS] || block > rows[row].position / a.block) return;
    scratch = words_of(a.board, scratch, row, GROUP.y);
    const Range kept = kept_in(a.heads, block, a.block, rows[row].position);
    uint best = 0;
    UNROLL_4
    for (uint grain = kept.first / GRAIN; grain * GRAIN < kept.end; grain++) best = most(best, scratch[grain]);
    scratch[a.blocks + block] = best && rows[row].position / a.block - block < a.recent ? candidate(INFINITE) : best;
}
