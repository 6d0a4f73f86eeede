// op.Route. A task is a row.
#pragma once

#include "cache.h"
#include "elements.h"

// Lists the `count` best of n merits, best first. Among equals the earlier comes first.
static void find_best(int *best, int count, const float *merits, int n) {
    for (int i = 0; i < n; i++) {
        if (i >= count && !(merits[i] > merits[best[count - 1]])) continue;
        int at = MIN(i, count - 1);
        for (; at > 0 && merits[i] > merits[best[at - 1]]; at--) best[at] = best[at - 1];
        best[at] = i;
    }
}

static void drop_groups(const RouteOp *op, float *merits) {
    const int size = op->logits.width / op->groups;
    float pairs[MAX_GROUPS];
    int order[MAX_GROUPS];
    for (int g = 0; g < op->groups; g++) {
        find_best(order, 2, merits + g * size, size);
        pairs[g] = merits[g * size + order[0]] + merits[g * size + order[1]];
    }
    find_best(order, op->groups, pairs, op->groups);
    for (int i = op->kept_groups; i < op->groups; i++)
        for (int e = 0; e < size; e++) merits[order[i] * size + e] = -INFINITY;
}

// Returns what the scores are still to be divided by, which is NaN for logits that are not finite.
static float score_experts(const RouteOp *op, const float *logits, float *scores, float *merits) {
    const int n = op->logits.width;
    vf peaks = splat(-FLT_MAX), mass = splat(0), damage = splat(0);
    for (int e = 0; e < n; e += LANES) {
        const vf x = load_some(logits + e, n - e, -FLT_MAX);
        peaks = vmax(peaks, x), damage += 0 * x;
    }
    const float peak = largest(peaks);
    for (int e = 0; e < n; e += LANES) {
        const vf x = load_some(logits + e, n - e, -INFINITY);
        vf score = op->rooted ? softplus(x) : op->sigmoid ? sigmoid(x) : vexp(x - peak);
        for (int i = 0; i < LANES && op->rooted; i++) score[i] = sqrtf(score[i]);
        store(scores + e, score);
        store(merits + e, !op->sigmoid ? x : op->bias ? score + load(op->bias + e) : score);
        mass += score;
    }
    return (op->sigmoid ? 1 : total(mass)) + total(damage);
}

static void route(Worker *worker, const Step *step, const void *arguments) {
    const RouteOp *op = arguments;
    const int chosen = op->out.width / 2;
    TASKS (r, worker, rows_of(&op->logits, step)) {
        float scores[MAX_EXPERTS], merits[MAX_EXPERTS], *out = row_of(&op->out, r), sum = 1e-20f;
        const float divisor = score_experts(op, row_of(&op->logits, r), scores, merits);
        if (isnan(divisor) || op->given.width)
            memset(merits, 0, sizeof merits);
        else if (op->groups)
            drop_groups(op, merits);
        for (int i = 0; i < op->given.width && !isnan(divisor); i++) {
            const float given = row_of(&op->given, r)[i];
            const int expert = entry_of(given, op->logits.width - 1);
            if (expert >= 0 && (float)expert == given) merits[expert] = 1;
        }
        int best[MAX_CHOSEN];
        find_best(best, chosen, merits, op->logits.width);
        for (int i = 0; i < chosen; i++) sum += out[chosen + i] = scores[best[i]] / divisor;
        for (int i = 0; i < chosen; i++) {
            out[i] = (float)best[i];
            out[chosen + i] = out[chosen + i] / (op->renormalize ? sum : 1) * op->gains[best[i]];
        }
    }
}
