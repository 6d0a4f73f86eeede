// op.Embed, op.Select and op.Place: ops that only fetch rows.
#pragma once

// Decodes one row of a packed matrix, so that a tied head and embedding share their memory.
static void read_row(const Matrix *m, int row, float *out) {
    const Format *f = &m->format;
    const int output = row % PANEL, lane = output % LANES;
    if (!f->bits) {
        for (int k = 0; k < m->columns; k++)
            out[k] = load_typed(f->type, float_input_at(m, row / PANEL, k), output - lane)[lane];
        return;
    }
    const float unit = has_units(f) ? row_units(m, row / PANEL, output - lane)[lane] : 1;
    if (f->table == TABLE_E4M3) {
        read_f8_row(m, row / PANEL, output, unit, out);
        return;
    }
    Scales scales;
    const Codes c = codes_of(f);
    const int zero = zero_point(c), sum_shift = __builtin_ctz(sum_inputs(c));
    for (int first = 0; first < m->columns; first += BLOCK) {
        const int inputs = MIN(BLOCK, m->columns - first);
        read_scales(f, panel_headers(m, row / PANEL) + first / BLOCK * block_header_bytes(f, BLOCK), inputs, &scales);
        for (int k = 0; k < inputs; k += 4) {
            const uint8_t *strip = panel_data(m, row / PANEL) + (size_t)(first + k) / GROUP * STRIP;
            const uint32_t quad =
                read_operands(c, strip + 4 * (output - lane), m->stream_bytes, k % GROUP / 4, 0)[lane];
            const float scale = scales.scales[k >> sum_shift][output] * unit;
            const float offset = f->offsets ? scales.offsets[f->nibbles ? k >> sum_shift : k / GROUP][output] : 0;
            for (int i = 0; i < 4; i++)
                out[first + k + i] = (float)((int)(quad >> 8 * i & 0xff) - zero) * scale + offset;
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

static void place_rows(Worker *worker, const Step *step, const void *arguments) {
    const SelectOp *op = arguments;
    const size_t width = op->in.width;
    TASKS (r, worker, step->row_count) {
        const int d = draw_of(step, r);
        if (d < 0)
            memset(op->out.data + r * width, 0, width * sizeof(float));
        else
            memcpy(op->out.data + r * width, op->in.data + d * width, width * sizeof(float));
    }
}
