// Every kernel, written once over the operations that isa/prelude.h lists, and compiled once for
// each instruction set. The Go twin of each is in engine/op/reference.
#include "vector.h"

#include "tile.h"

#include "codes.h"
#include "scales.h"
#include "code_tile.h"
#include "table_tile.h"
#include "code_panel.h"
#include "float_tile.h"
#include "f8_tile.h"
#include "inputs.h"

#include "attend.h"
#include "elements.h"
#include "keep.h"
#include "lookup.h"
#include "machine.h"
#include "pick.h"
#include "picture.h"
#include "product.h"
#include "recurrent.h"
#include "rotate.h"
#include "route.h"
#include "sample.h"
#include "shelf.h"
#include "stack.h"
#include "streams.h"

const ISA ISA_NAME = {
    .lanes = LANES,
    .kernels =
        {
            [KERNEL_EMBED] = embed,
            [KERNEL_PRODUCT] = product,
            [KERNEL_ANGLES] = angles,
            [KERNEL_ROTATE] = rotate,
            [KERNEL_ATTEND] = attend,
            [KERNEL_MERGE] = merge,
            [KERNEL_NORMALIZE] = normalize_rows,
            [KERNEL_CAP] = cap,
            [KERNEL_SQUARES] = squares,
            [KERNEL_ROUTE] = route,
            [KERNEL_EXPERTS_IN] = experts_in,
            [KERNEL_EXPERTS_OUT] = experts_out,
            [KERNEL_HEAD_PRODUCT] = head_product,
            [KERNEL_ROTATE_LATENT] = rotate_latent,
            [KERNEL_CONVOLVE] = convolve,
            [KERNEL_DELTA] = delta,
            [KERNEL_SCAN] = scan,
            [KERNEL_TURN] = turn_heads,
            [KERNEL_GATE] = gate_rows,
            [KERNEL_BLEND] = blend,
            [KERNEL_SPREAD] = spread,
            [KERNEL_KEEP_LATENT] = keep_latent,
            [KERNEL_KEEP_INDEX] = keep_index,
            [KERNEL_POOL] = pool_positions,
            [KERNEL_PICK] = pick_positions,
            [KERNEL_REPICK] = repick,
            [KERNEL_SELECT] = select_rows,
            [KERNEL_PLACE] = place_rows,
            [KERNEL_FETCH] = fetch,
            [KERNEL_STASH] = stash,
            [KERNEL_MODULATE] = modulate,
            [KERNEL_UNFOLD] = unfold,
            [KERNEL_FOLD] = fold,
            [KERNEL_MOMENTS] = moments,
            [KERNEL_REMEMBER] = remember,
            [KERNEL_SURVEY] = survey,
            [KERNEL_RACE] = race,
            [KERNEL_READ] = read_memory,
            [KERNEL_SPIN_INT8] = spin_int8,
            [KERNEL_SPIN_FLOAT] = spin_float,
        },
};
