// Tiles of 16x16 numbers, which the lanes of a SIMD group hold together. A vendor's tiles follow this, and give:
//
//     Tile                      halves, ready to multiply
//     load_left, load_right     from threadgroup memory, with rows `stride` words apart
//     load_right_turned         from memory that holds the transpose
//     left_of(Sums)             rounds floats to halves
//     multiply_add              sums += left * right
//     tile_row, tile_column     which numbers a lane holds, below
//     ROW_LANES_NEAR and _FAR   the lane bits that differ among the four holders of a row

// at[i][j] is in row tile_row(lane) + 8 * i, and column tile_column(lane) + j % 2 + 8 * (j / 2).
struct Sums {
    float at[2][4];
};

// The column of at[i][j] in one of several tiles that lie side by side. A macro, since the vendor's part comes later.
#define column_of(tile, j, lane) (16 * (tile) + tile_column(lane) + (j) % 2 + 8 * ((j) / 2))
