// What the kernels of products share: finding rows, finding a panel among the matrices, and finishing an output.
//
// The panels of all matrices are numbered in one run. Those of a gate and an up projection alternate.
// With ROUTES each matrix is a stack, and a threadgroup's task names the one of it that its rows meet.

#define PRODUCT_POINTERS                                                                                               \
    device const Step *step, device const uint *matrix_0, device const uint *matrix_1, device const uint *matrix_2,    \
        device const uint *matrix_3, device const float *biases, device const uint *routing, device float *out

// Calls function<F>(...) for one of the kernel's FORMATS.
#define WITH_FORMAT(format, function, ...)                                                                             \
    (FORMATS > 3 && (format) == 3   ? function<FORMAT_3>(__VA_ARGS__)                                                  \
     : FORMATS > 2 && (format) == 2 ? function<FORMAT_2>(__VA_ARGS__)                                                  \
     : FORMATS > 1 && (format) == 1 ? function<FORMAT_1>(__VA_ARGS__)                                                  \
                                    : function<FORMAT_0>(__VA_ARGS__))

struct Task {
    uint matrix, first, rows;
};

// A task of up to N of the rows from `first` to `end`. It has none if the step has no use for it.
template <uint N>
INLINE Task task_of(constant ProductArguments &a, device const uint *routing, uint index, uint head, uint first,
                    uint end) {
    Task t = {ROUTES ? head : 0, first + index * N, 0};
    if (ROUTES == ROUTES_LONE) {
        t.matrix = uint(as_float(routing[index])) - a.routing.first, t.first = index;
        t.rows = end && t.matrix < a.routing.experts ? 1 : 0;
    } else if (ROUTES == ROUTES_SORTED) {
        t.first = index * (TASK_HEAD + N) + TASK_HEAD, t.matrix = routing[t.first - 2];
        t.rows = end ? routing[t.first - 1] : 0;
    } else {
        t.rows = least(most(end, t.first) - t.first, N);
    }
    return t;
}

// A row of the step, and which of its choices or heads.
struct Pick {
    uint row, part;
};

INLINE Pick pick_of(device const uint *routing, Task t, uint i) {
    Pick p = {t.first + i, t.matrix};
    if (ROUTES == ROUTES_LONE) p.row = 0, p.part = t.first;
    if (ROUTES == ROUTES_SORTED) p.row = routing[t.first + i] / MAX_CHOSEN, p.part = routing[t.first + i] % MAX_CHOSEN;
    return p;
}

struct Place {
    uint linear, panel;
};

INLINE Place place_of(constant ProductArguments &a, uint panel) {
    Place p = {0, panel};
    UNROLL
    for (uint i = 0; i < MAX_LINEARS - 1; i++) {
        const uint panels = pieces_in(a.linears[i].matrix.rows, PANEL);
        if (p.linear == i && p.panel >= panels) p.linear++, p.panel -= panels;
    }
    if (a.finish == FINISH_GATED) p.linear = panel % 2, p.panel = panel / 2;
    return p;
}

#define PANEL_AT(place)                                                                                                \
    (((place).linear == 0   ? matrix_0                                                                                 \
      : (place).linear == 1 ? matrix_1                                                                                 \
      : (place).linear == 2 ? matrix_2                                                                                 \
                            : matrix_3) +                                                                              \
     ulong((place).panel) * a.linears[(place).linear].matrix.panel_words)

// Writes one output of a panel. If it is a gate's, `up` is that of the next panel.
INLINE void finish_output(constant ProductArguments &a, device const float *biases, device float *out, Task task,
                          Pick pick, uint panel, uint output, float result, float up) {
    const Place p = place_of(a, panel);
    const uint column = p.panel * PANEL + output;
    if (column >= a.linears[p.linear].matrix.rows) return;
    device float *to =
        out + ulong(pick.row) * a.out_stride + (pick.part * a.out_part + a.linears[p.linear].column + column);
    panel += task.matrix * a.panels;
    if (a.biased) result += biases[panel * PANEL + output];
    if (a.finish == FINISH_GATED) {
        if (a.biased) up += biases[(panel + 1) * PANEL + output];
        result = activate(a.activation, result, up);
    }
    if (a.finish == FINISH_SQUARED) result = result < 0.0f ? 0.0f : result * result;
    *to = a.finish == FINISH_ADD ? *to + result : result;
}
