// What Go and the kernels share: the arguments of each kernel, and the step that they all read.
// Go checks every size first. No kernel allocates or fails.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "matrix.h"
#include "pool.h"

enum {
    PAGE = 32,        // positions in a KV page
    MAX_LINEARS = 4,  // matrices in a product
    MAX_HEAD = 512,   // numbers in an attention head
    BUNDLE_ROWS = 16, // rows that attend as one task
    SECTION = 256,    // positions that share a softmax; sections are merged in order
    SHARED_ROWS = 16, // the largest step whose sections may go to different threads
    PRIVATE_ROWS = 2, // the largest step whose product inputs each thread prepares for itself
    RUN_ROWS = 1024,  // of sums, for all the panels in a run of a product
    MAX_EXPERTS = 1024,
    MAX_CHOSEN = 24,
    MAX_GROUPS = 32,
    MAX_LATENT = 512 + 64, // numbers of a position, with its key
    LATENT_GROUP = 64,     // of those, under one scale
    LATENT_QUERIES = 64,   // that attend to them at a time
    TAPS = 4,
    MAX_DELTA_HEAD = 128,
    SCAN_UNIT = 16,  // divides a head of a scan
    MAX_INDEX = 128, // numbers in an index's key
    MAX_INDEX_HEADS = 64,
    MAX_PICKS = 4096,
    STREAMS = 4, // of a residual with hyper-connections
    TILE_TERMS = 16,
    MOMENT_RUN = 256,
};

typedef struct {
    int32_t token, position, prompt, table, end;
} Row;

// Up to BUNDLE_ROWS consecutive rows of one sequence.
typedef struct {
    int32_t row, rows;
} Bundle;

// All of a sequence's rows, and the slots of its state. `from` is -1 at its start. See op.Span.
typedef struct {
    int32_t row, rows, from, to, drafts;
    const int32_t *trail;
} Span;

typedef struct {
    int32_t token;
    float logit; // as the model gave it
    float score; // after penalties and biases
} Entry;

typedef struct {
    int32_t token;
    float logit;
} Bias;

// One draw. Go fills the settings, and sets `floor` between races.
typedef struct {
    int32_t row, given;
    float repeat_penalty, presence_penalty, frequency_penalty;
    bool penalize, normalize, racing;
    const uint32_t *mask; // NULL, or a bit for each token of all ranks, and then a spare word
    const Bias *biases;   // of all ranks' tokens
    int32_t bias_count, best_count, top_count;
    Entry *best, *top; // out: this rank's highest scores and highest logits, in no order
    float max_logit;   // out
    double logit_mass; // out: sum of exp(logit - max_logit) if `normalize`; NaN if a logit is not finite

    uint64_t key;
    float inverse_temperature, max_score, floor;
    Entry winner; // out: the first to finish among scores of at least `floor`
    double time;  // out: its time
    double mass;  // out: the weight of all that ran
} Draw;

struct Step {
    int32_t row_count, bundle_count, span_count, draw_count;
    int32_t base; // the row of the shelves that its first stands for
    const Row *rows;
    const Bundle *bundles;
    const Span *spans;
    const int32_t *pages, *window_pages;
    Draw *draws;
};

typedef struct {
    float *data;
    int32_t width;
    bool drawn;
} Value;

typedef struct {
    const float *weight; // NULL for no norm
    float epsilon;
} Norm;

// The scale of a group of inputs is one of so many floats between a power of two and the next, whose bits are a
// SCALE_STEP apart. See op.Scales.
enum { SCALE_STEPS = 16, SCALE_STEP = (1 << 23) / SCALE_STEPS, TRIED_SCALES = 4 };

// One block of one row of a product's input, quantized to int8 in groups.
typedef struct {
    int8_t codes[BLOCK];
    float scales[BLOCK / GROUP];
    float sums[BLOCK / GROUP];              // scale * sum of the group's codes
    int16_t half_sums[2 * BLOCK / GROUP];   // of the codes of each half of a group
    int32_t starts[BLOCK / GROUP];          // an accumulator holding -8 * sum of the group's codes
    int32_t half_starts[2 * BLOCK / GROUP]; // the same with -32, for each half of a group
} Activations;

// The same codes as int16, with each quad in the order 0, 2, 1, 3, for instruction sets that widen 8-bit weights.
typedef struct {
    int16_t codes[BLOCK];
    float scales[BLOCK / GROUP], sums[BLOCK / GROUP]; // copies, so that a tile's inputs are one stream
} Words;

// The same codes for table_tile.h.
typedef struct {
    int8_t codes[BLOCK];
    float biases[BLOCK / GROUP];
    uint32_t starts[BLOCK / GROUP];          // a bias's bits, less the zero point's part of a group's sum
    uint32_t half_starts[2 * BLOCK / GROUP]; // the same for each half
    float sums[2 * BLOCK / GROUP];           // of each group, and then of its second half
} Biased;

_Static_assert(sizeof(Biased) <= sizeof(Words), "room for Words is room for either");

// A product's input in the forms that its matrices need.
typedef struct {
    Activations *quantized; // [block][row]
    void *recast;           // [block][row] of Words or of Biased
    float *normed;          // [row][width]
} Inputs;

// The work of some queries on a section of a latent cache. Rows are padded, so that they spread over the cache's sets.
typedef struct {
    float queries[LATENT_QUERIES * MAX_LATENT], scores[LATENT_QUERIES * SECTION];
    union { // what is widened for either product
        float positions[8][MAX_LATENT + 16], channels[SECTION * PANEL];
    };
    float outputs[LATENT_QUERIES][MAX_HEAD + 16];
} LatentWork;

// Memory that only one thread touches.
struct Scratch {
    float *sums[2];          // [row][PANEL], for RUN_ROWS at least
    Inputs inputs;           // PRIVATE_ROWS rows
    Inputs gathered;         // the rows of one matrix of a stack
    int32_t *order, *places; // a step's choices of experts, sorted; and where each stands in that order
    LatentWork *latent;
};

// The keys and values of one layer. A head's part of a page is its keys as [size][PAGE],
// then its values as [ceil(size / PANEL)][PAGE][PANEL]. With TYPE_Q8 those are codes, and the
// float scales of its keys and then of its values follow, as [2][PAGE].
//
// A page of latents has `head_bytes` for each position: size + rope numbers, up to whole panels, and with TYPE_Q8 then
// a float scale for each group. Attention makes up "heads" for it, which only group the queries. A pool's is the
// same.
//
// A page of an index is [size][PAGE], or with TYPE_Q8 codes [size / 4][PAGE][4] and then float scales [PAGE].
typedef struct {
    uint8_t *data;
    size_t page_bytes, head_bytes;
    int32_t type, size, queries, group, phase, heads, window, gates, rope;
    int32_t others, turn; // of every `others` + 1 positions it keeps the one at `turn`; see op.Deal
    bool windowed;        // it goes by the window pages
} Cache;

typedef struct {
    Matrix table;
    int32_t first_token;
    Value out;
} EmbedOp;

enum { FINISH_STORE, FINISH_ADD, FINISH_GATED, FINISH_SQUARED };

// See op.Activation.
typedef struct {
    float gate_limit, slope, cubic, ceiling, up_limit, up_bias;
} Activation;

struct ProductOp {
    Value in, out;
    Norm norm;
    int32_t count, finish;
    Matrix matrices[MAX_LINEARS];
    const float *biases[MAX_LINEARS]; // NULL, or padded to whole panels
    Activation activation;
    Inputs shared;
};

// A product's task is one panel, or if it is gated one of each matrix.
static inline int tasks_of(const ProductOp *op) {
    int tasks = 0;
    for (int i = 0; i < op->count - (op->finish == FINISH_GATED); i++) tasks += panels_of(&op->matrices[i]);
    return tasks;
}

// A task's first matrix, its panel, and the column of the output where that matrix starts.
typedef struct {
    int linear, panel, column;
} Place;

static inline Place place_of(const ProductOp *op, int task) {
    Place p = {0, task, 0};
    for (; p.panel >= panels_of(&op->matrices[p.linear]); p.linear++)
        p.panel -= panels_of(&op->matrices[p.linear]), p.column += op->matrices[p.linear].rows;
    return p;
}

// A product by stacks of `count` matrices. Those of experts start with expert `first`.
typedef struct {
    ProductOp product;
    Value routes;
    int32_t first, count;
    float *results; // [matrix][panel][its row][PANEL], before they are weighed
} StackOp;

typedef struct {
    Value logits, out;
    const float *bias, *gains; // padded to whole panels; the first may be NULL
    Value given;
    int32_t groups, kept_groups;
    bool sigmoid, rooted, renormalize;
} RouteOp;

typedef struct {
    Value in, out;
    Norm norm;
    float scale;
    bool add;
} NormalizeOp;

typedef struct {
    Value value;
    float limit;
} CapOp;

typedef struct {
    Value in, out;
    int32_t starts[2], lengths[2];
    float factors[2];
} SquaresOp;

typedef struct {
    Value value, angles;
    int32_t size, first;
    const float *bias; // NULL for none
    Norm norm;
    bool own_weights; // each head has its own in the norm
    bool neighbours, back, mixed;
} TurnOp;

typedef struct {
    Value value, ups; // `ups` starts at its first column, or has no width
    Activation activation;
} GateOp;

typedef struct {
    Value in, logits, out, mixes;
    const float *gains, *biases;
    float epsilon;
    int32_t rounds;
} BlendOp;

typedef struct {
    Value in, mixes, out;
} SpreadOp;

// One op's part of every slot.
typedef struct {
    float *data;
    size_t stride;
} State;

typedef struct {
    Value in, out;
    const float *weights, *bias; // the latter may be NULL
    State state;                 // [TAPS - 1][channel]
} ConvolveOp;

typedef struct {
    Value qkv, gates, out; // `gates` starts at z
    int32_t key_heads, value_heads, key_size, value_size;
    bool cyclic;
    const float *decays, *step_biases;
    Norm norm;
    State state; // [head][value_size / PANEL][key_size][PANEL]
} DeltaOp;

typedef struct {
    Value in, gates, out; // `gates` starts at z
    int32_t groups, group, head_size, state_width;
    const float *decays, *step_biases, *skips;
    State state; // [channel / SCAN_UNIT][state_width][SCAN_UNIT]
} ScanOp;

typedef struct {
    const float *frequencies;
    float gain;
    int32_t lag;
    Value out;
} AnglesOp;

typedef struct {
    Value qkv, angles, mean_squares;
    Cache cache;
    Norm query_norm, key_norm, value_norm;
    float scale, growth;
    int32_t growth_period;
    bool no_keys, neighbours;
} RotateOp;

typedef struct {
    Value in, queries, angles;
    Cache cache;
    Norm norm;
} RotateLatentOp;

typedef struct {
    Value in;
    Cache cache;
} KeepOp;

typedef struct {
    Value in, out;
    Cache cache;
    const float *biases;
    int32_t ratio;
} PoolOp;

// One row's queries to an index of TYPE_Q8, rounded as its keys are.
typedef struct {
    union {
        int8_t codes[MAX_INDEX_HEADS][MAX_INDEX];
        int16_t words[MAX_INDEX_HEADS][MAX_INDEX]; // in the order of Words
    };
    float scales[MAX_INDEX_HEADS];
    int32_t starts[MAX_INDEX_HEADS]; // what a sum must start from
} IndexQueries;

typedef struct {
    Value queries, weights, out, scores;
    Cache cache;
    int32_t lists, block, recent;
    // These are for up to BUNDLE_ROWS rows at a time.
    IndexQueries *rounded;
    int32_t *ranks;     // [row][list][candidate]: scores, as integers in the same order
    int32_t candidates; // as many kept positions, or their blocks, as the context has in whole sections
} PickOp;

typedef struct {
    Value in, scores, out;
    int32_t lists;
} RepickOp;

// What one query has gathered from some positions, before the division by `mass`.
typedef struct {
    float max, mass;
} Softmax;

typedef struct {
    Value qkv, out, masses; // the last has no width unless the cache is dealt
    Cache cache, near;      // the latter has no size unless it is seen too
    Value picks;            // if it has a width, entry i of a list that leaves nothing out is (i + 1) * ratio - 1
    int32_t block, ratio;
    const float *sinks;  // NULL for none
    const float *nudges; // `terms` for each query head
    int32_t terms;
    Value absorbed; // with a latent cache, which also leaves the scale to this op
    float scale;
    bool latent, ahead, only_drawn;
    Softmax *section_softmaxes; // [section][row][query head], for steps of up to SHARED_ROWS rows
    float *section_outputs;     // the same, times the head size
} AttendOp;

typedef struct {
    Value in, masses, out;
    int32_t heads;
} MergeOp;

// It also serves Fetch and Stash, with a shelf on one side.
typedef struct {
    Value in, out;
} SelectOp;

typedef struct {
    Value in, out;
    const float *scale, *shift; // the latter may be NULL
    float epsilon;
    bool add;
} ModulateOp;

typedef struct {
    float *data; // [height][width][channels]
    int32_t width, height, channels;
} Map;

typedef struct {
    Map from;
    Value out;
    const float *factors; // NULL for none
    bool doubled, normed;
} UnfoldOp;

typedef struct {
    Value in;
    Map to;
    const float *bias;
    bool halved, add;
} FoldOp;

typedef struct {
    Map from;
    Value out;
} MomentsOp;

typedef struct {
    Value logits;
    int32_t first_token;
    float *scores;    // like logits; holds the rows that have penalties, biases or a mask
    int32_t *history; // [page][PAGE]: the token at each cached position
} SampleOp;

typedef struct {
    const uint8_t *data;
    size_t bytes, ahead; // how far each stream is prefetched
    int32_t streams;
} ReadOp;

enum { SPIN_ROUNDS = 1 << 20, SPIN_CHAINS = 12 };

typedef enum {
    KERNEL_EMBED,
    KERNEL_PRODUCT,
    KERNEL_ANGLES,
    KERNEL_ROTATE,
    KERNEL_ATTEND,
    KERNEL_MERGE,
    KERNEL_NORMALIZE,
    KERNEL_CAP,
    KERNEL_SQUARES,
    KERNEL_ROUTE,
    KERNEL_EXPERTS_IN,
    KERNEL_EXPERTS_OUT,
    KERNEL_HEAD_PRODUCT,
    KERNEL_ROTATE_LATENT,
    KERNEL_CONVOLVE,
    KERNEL_DELTA,
    KERNEL_SCAN,
    KERNEL_TURN,
    KERNEL_GATE,
    KERNEL_BLEND,
    KERNEL_SPREAD,
    KERNEL_KEEP_LATENT,
    KERNEL_KEEP_INDEX,
    KERNEL_POOL,
    KERNEL_PICK,
    KERNEL_REPICK,
    KERNEL_SELECT,
    KERNEL_PLACE,
    KERNEL_FETCH,
    KERNEL_STASH,
    KERNEL_MODULATE,
    KERNEL_UNFOLD,
    KERNEL_FOLD,
    KERNEL_MOMENTS,
    KERNEL_REMEMBER,
    KERNEL_SURVEY,
    KERNEL_RACE,
    KERNEL_READ,
    KERNEL_SPIN_INT8,
    KERNEL_SPIN_FLOAT,
    KERNEL_COUNT,
} KernelName;

// The kernels, as compiled for one instruction set.
typedef struct {
    int32_t lanes;
    Kernel *kernels[KERNEL_COUNT];
} ISA;

extern const ISA exoc_portable, exoc_avx2, exoc_avx512, exoc_neon;
