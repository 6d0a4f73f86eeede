// op.Embed and op.Select: ops that only fetch rows.
#pragma once

// Decodes one row of a packed matrix, so that a tied head and embedding share their memory.
static void read_row(const Matrix *m, int row, float *out) {
    const Format *f = &m->format;
    const uint8_t *panel = m->panels + row / PANEL * m->panel_bytes;
    const int output = row % PANEL, lane = output % LANES;
    if (!f->bits) {
        for (int k = 0; k < m->columns; k++)
            out[k] = load_typed(f->type, panel, (size_t)k * PANEL + output - lane)[lane];
        return;
    }
    Scales scales;
    const int zero_point = 1 << (f->bits - 1), sum_shift = __builtin_ctz(sum_inputs(f->bits));
    for (int first = 0; first < m->columns; first += BLOCK, panel += block_bytes(f, BLOCK)) {
        const int inputs = MIN(BLOCK, m->columns - first);
        const uint8_t *codes = read_scales(f, panel, inputs, &scales) + 4 * (output - lane);
        for (int k = 0; k < inputs; k += 4) {
            const uint32_t quad = read_codes(f->bits, codes + k / GROUP * f->bits * STRIP, k % GROUP / 4)[lane];
            const float scale = scales.scales[k >> sum_shift][output];
            const float offset = f->offsets ? scales.offsets[k / GROUP][output] : 0;
            for (int i = 0; i < 4; i++)
                out[first + k + i] = (float)((int)(quad >> 8 * i & 0xff) - zero_point) * scale + offset;
        }
    }
}

static void embed(Worker *worker, const Step *step, const void *arguments) {
    const EmbedOp *op = arguments;
    TASKS (r, worker, step->row_count) {
        float *out = op->out.data + (size_t)r * op->out.width;
        const int64_t row = (int64_t)step->rows[r].token - op->first_token;
        if (row >= 0 && row < op->table.rows)
            read_row(&op->table, (int)row, out);
        else
            memset(out, 0, op->out.width * sizeof *out);
    }
}

static void select_rows(Worker *worker, const Step *step, const void *arguments) {
    const SelectOp *op = arguments;
    const size_t width = op->in.width;
    TASKS (d, worker, step->draw_count)
        memcpy(op->out.data + d * width, op->in.data + step->draws[d].row * width, width * sizeof(float));
}
