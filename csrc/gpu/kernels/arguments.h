// What Go and the kernels share: the step that they all read, and the arguments of each.
// This is C, Metal and CUDA alike. Strides count elements. Go checks every size first.

enum {
    LANES = 32,
    PAGE = 32,         // positions in a KV page
    SCALE_BLOCK = 256, // inputs under the upper level of a two-level scale
    MAX_LINEARS = 4,   // matrices in a product
    ROW_UNIT = 32,     // a value's rows lie a multiple of this apart, with anything in the gaps

    PANEL = 16,       // outputs that lie together; see weights.h
    PIECE = 16,       // inputs that a thread decodes at once
    NARROW_ROWS = 16, // the most rows that meet a weight once it is decoded
    NARROW_SIMDS = 8,
    BLOCK_SIMDS = 4,
    BLOCK_OUTPUTS = BLOCK_SIMDS * PANEL,
    BLOCK_INPUTS = 2 * PIECE,

    MAX_EXPERTS = 1024,
    MAX_CHOSEN = 24,
    LONE_SIMDS = 16,
    // A task is some choices of one expert: its matrix, their number, and row * MAX_CHOSEN + choice for each.
    TASK_HEAD = 2,
    TASK_NARROW = 8, // few rows of a step share an expert, so tasks are smaller than a dense product's
    TASK_TILED = 32,
    SORT_THREADS = 256,

    HEAD_UNIT = 8,    // a cached head is padded with zeros to a multiple of this
    SECTION = 128,    // positions that a threadgroup scores at once
    SHIFTS = 32,      // threadgroups among which a row's sections are dealt
    BUNDLE_ROWS = 64, // also the (row, head) pairs of a threadgroup
    TILED_CHANNELS = 128,
    LATENT_GROUP = 64, // channels under one scale
    CUT_PAIRS = 32,    // the most (row, head) pairs of a threadgroup
    CUTS = 4,          // SIMD groups that share the channels of 16 pairs

    SCORE_SIMDS = 12, // as many as have registers for a page each
    SCORE_PAIRS = 96, // the (row, head) pairs of a threadgroup
    BEST_SIMDS = 16,
    BEST_EACH = 32, // ranks that a thread holds

    STREAMS = 4,

    TILE_TERMS = 16,
    MOMENT_RUN = 256,

    TAPS = 4,
    DELTA_LANES = 8,    // that share the keys of four columns of a state
    SCAN_CHANNELS = 16, // of a threadgroup

    SPAN = 256, // tokens that a SIMD group samples from
    SURVEY_SIMDS = 8,
    CHOOSE_SIMDS = 16,

    COPY_THREADS = 128,
    ROW_THREADS = 256,
    MEASURE_THREADS = 256,
    SPIN_TILES = 4,
    POLLS = 1 << 14, // after which a kernel gives up on the host
};

enum { TYPE_F32, TYPE_F16, TYPE_BF16, TYPE_I8, TYPE_E8M0, TYPE_F8 };
enum { FINISH_STORE, FINISH_ADD, FINISH_GATED, FINISH_SQUARED };
// Which matrix a product takes for a row: the only one, each head's, those of a lone row's routes, or those of tasks.
enum { ROUTES_NONE, ROUTES_HEADS, ROUTES_LONE, ROUTES_SORTED };

// What a cache holds; see cache.h.
enum { KIND_HEADS, KIND_LATENTS, KIND_SCATTERED, KIND_INDEX };

// A step's rows are reordered: first the narrow ones, which get float arithmetic, then the tiled ones.
enum { COUNT_ROWS, COUNT_NARROW, COUNT_BUNDLES, COUNT_DRAWS, COUNT_PAGES, COUNT_SPANS, COUNTS };

// A kernel writes nothing beyond the counts, so one batch serves many steps, and zeros halt it.
typedef struct {
    unsigned counts[COUNTS];
    unsigned chained; // each row's token is the number of one of the last step's draws
    unsigned base;    // the row of the shelves that a row's origin counts from
} Step;

typedef struct {
    int token;
    unsigned position, prompt, table;
    unsigned slot, window_slot; // where the pages, and those of windowed caches, keep its position
    unsigned origin;            // its place before the reordering
    unsigned span, trail;       // the latter of a draft
    unsigned end;               // the position after its span, and what lies beyond
} Row;

// An op.Span. The reordering parts its first rows, if they are tiled, from the rest.
typedef struct {
    unsigned position, rows, drafts, from, to;
    unsigned tiled_rows, first_tiled, first_narrow;
} Span;

// Up to BUNDLE_ROWS consecutive tiled rows of one sequence.
typedef struct {
    unsigned row, rows;
} Bundle;

typedef struct {
    unsigned row;
    int given;
    unsigned top_k;    // 0 for no limit
    float temperature; // 0 for the likeliest token
    float top_p;       // 0 for no limit
    float min_gap;     // min-p, as the least difference from the highest score
    float repeat_penalty, presence_penalty, frequency_penalty;
    unsigned penalize, report;
    unsigned key[2];
    unsigned masked, mask;       // where it starts among the step's, in words
    unsigned biases, bias_count; // the same, in biases
} Draw;

typedef struct {
    unsigned token;
    float logit;
} Bias;

typedef struct {
    int token;
    float logit;
    unsigned damaged;
} Choice;

// The result of a race among some tokens. Masses and times are relative to the highest score.
typedef struct {
    float peak, mass, time;
    unsigned token;
} Lap;

// What one query has gathered from some positions, before the division by `mass`.
typedef struct {
    float peak, mass;
} Softmax;

// Each holds the number, from 1, of a step's last exchange to get so far.
typedef struct {
    unsigned arrived, expired, released;
} Signals;

// A packed matrix. Its places count words from the start of a panel.
typedef struct {
    unsigned rows, panel_words, scales, offsets, block_scales, block_offsets, row_scales;
} Matrix;

typedef struct {
    unsigned queries, group, phase, heads, size;
    unsigned first; // position that it keeps
} Heads;

// The places count words from the start of the step.
typedef struct {
    unsigned rows, bundles, draws, spans, pages, window_pages;
    unsigned threads, remember, windowed;
} BeginArguments;

typedef struct {
    Matrix table;
    unsigned first_token, width, stride;
} EmbedArguments;

typedef struct {
    Matrix matrix;
    unsigned format; // which of the kernel's FORMATs
    unsigned column; // of the output
} Linear;

typedef struct {
    float gate_limit, slope, cubic, ceiling, up_limit, up_bias;
} Activation;

typedef struct {
    unsigned stride, chosen;
    unsigned first, experts; // that the rank has
} Routing;

// A row of a product of stacks has a part for each choice, or each head.
typedef struct {
    Linear linears[MAX_LINEARS];
    unsigned panels; // of all matrices, or of one from each stack
    unsigned width, in_stride, out_stride, finish, biased;
    float epsilon;
    Activation activation;
    Routing routing;
    unsigned in_parts, in_part, out_part; // how many, and how far apart
    unsigned count, simds, tasks;         // for narrow rows
} ProductArguments;

typedef struct {
    unsigned width, stride, parts, part, normed;
    float epsilon;
} PrepareArguments;

typedef struct {
    unsigned experts, chosen, in_stride, out_stride, count;
    unsigned sigmoid, rooted, biased, groups, kept_groups, renormalize;
    unsigned given_stride; // 0 if no choice is given
} RouteArguments;

typedef struct {
    Routing routing;
    unsigned count;    // of the narrow rows
    unsigned tasks[2]; // narrow and tiled, that the products look at
} SortArguments;

typedef struct {
    Routing routing;
    unsigned width, finish, count;
} JoinArguments;

typedef struct {
    unsigned width, stride, count, normed, finish;
    float epsilon, scale;
} NormalizeArguments;

typedef struct {
    unsigned stride, count;
    float limit;
} CapArguments;

typedef struct {
    unsigned in_stride, out_stride, starts[2], ends[2];
    float factors[2];
} SquaresArguments;

typedef struct {
    unsigned pairs, stride, lag;
    float gain;
} AnglesArguments;

typedef struct {
    Heads heads;
    unsigned stride, pairs, neighbours, angle_stride;
    unsigned normed[3]; // queries, keys, values
    float epsilons[3];
    unsigned squares_stride; // 0 if each head is normed by itself
    unsigned windowed;
    float scale, growth;
    unsigned growth_period;
} RotateArguments;

// Where the turned channels of latent attention's queries are.
typedef struct {
    unsigned stride, head, first;
} Turned;

typedef struct {
    Heads heads;
    Turned turned;
    unsigned in_stride, angle_stride, windowed;
    float epsilon;
} RotateLatentArguments;

typedef struct {
    Heads heads;
    unsigned window, in_stride, out_stride, mass_stride;
    unsigned sinks, gates, ahead, only_drawn;
    unsigned near_window, list_words;
    unsigned nudges; // of a head
    Turned turned;
    float scale;                   // of a latent's scores
    unsigned first;                // row, or bundle
    unsigned count, shifts, parts; // for narrow rows
} AttendArguments;

typedef struct {
    Heads heads;
    unsigned picks, block, in_stride, list_words;
} FindArguments;

// Scratch in which some rows pick. Each list of each has so many words.
typedef struct {
    unsigned first_row, end_row, lists, words;
} Board;

// Where those words hold some candidates. If `numbers` is 0, a candidate's number follows from its place.
typedef struct {
    unsigned ranks, numbers;
} Heat;

typedef struct {
    Heads heads;
    Board board;
    unsigned in_stride, weight_stride, splits;
    unsigned block, recent, blocks; // the last is where their ranks go
} ScoreArguments;

typedef struct {
    Board board;
    Heat to;
    unsigned parts, picks, stride;
} MergePicksArguments;

typedef struct {
    Board board;
    Heat from, to;
    unsigned fixed, apart, first; // the first heat has a fixed size, or one for each such position up to the row's
    unsigned spacing;             // of its numbers
    unsigned heat, last, simds;
    unsigned picks, stride, scored;
} BestArguments;

typedef struct {
    unsigned size, ratio, halves, keeps, pools;
} PoolArguments;

typedef struct {
    unsigned heads, size, start, end; // the channels that change
    unsigned normed, norm_step, centered, mixed;
    unsigned pairs, first, neighbours, angle_stride;
    float epsilon, direction;
} TurnArguments;

typedef struct {
    unsigned width, up_stride, up_start, count; // the stride is 0 if there are no ups
    Activation activation;
} GateArguments;

typedef struct {
    unsigned width, count, mixed, rounds;
    float epsilon;
} StreamsArguments;

typedef struct {
    unsigned parts, heads, size;
    unsigned in_stride, mass_stride, out_stride;
} MergeArguments;

typedef struct {
    unsigned width, in_stride, biased;
} ConvolveArguments;

typedef struct {
    unsigned key_heads, group, cyclic;
    unsigned in_stride, gates_stride, gates_start;
    float epsilon;
} DeltaArguments;

typedef struct {
    unsigned groups, group, head_size, state_width;
    unsigned in_stride, gates_stride, gates_start, out_stride;
} ScanArguments;

typedef struct {
    unsigned width, stride, count;
} CopyArguments;

typedef struct {
    unsigned width, scale, shift; // the last two are offsets on their shelves
    unsigned shifted, finish;
    float epsilon;
} ModulateArguments;

// Of an op.Map, and the op that goes over it.
typedef struct {
    unsigned width, height, channels;
    unsigned across;  // tiles in a row
    unsigned single;  // 1 if a tile has only one pixel of the map
    unsigned factors; // their offset
    unsigned finish;
} MapArguments;

typedef struct {
    unsigned exchange;
} MeetArguments;

typedef struct {
    unsigned vocabulary, stride, spans, simds;
} SampleArguments;

typedef struct {
    unsigned rounds;
} MeasureArguments;
