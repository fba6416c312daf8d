/* A plain matrix times the lanes of a block. Every output is one running sum in index order, so its
 * bits do not depend on how rows or groups are blocked.
 *
 * This is included once per precision, with FP_NUMBER its scalar type and FP_OF(name) its names. */

/* out[g][i] = (out[g][i] or offset[i] or 0) + sum over j of matrix[i][j] x[g][j]. */
typedef struct {
    const FP_NUMBER *matrix;
    ptrdiff_t rows, columns, row_stride, column_stride;
    const FP_NUMBER *offset; /* may be NULL */
    int accumulate;
} FP_OF(product);

/* Twelve accumulators, two groups of x and one broadcast fill AVX2's sixteen registers. */
#if FP_LANES == 8 || defined(__aarch64__)
#define FP_TILE 8
#define FP_TALL_TILE 16
#else
#define FP_TILE 6
#define FP_TALL_TILE 8
#endif

#if defined(__GNUC__)
#define fp_prefetch(address) __builtin_prefetch((const void *)(address))
#else
#define fp_prefetch(address) ((void)(address))
#endif

/* Rows this long each start the processor's own prefetching afresh, which costs a wide design a quarter of its time. */
#define FP_LONG_ROW 256

#define FP_ADD_COLUMN                                                                \
    FP_UNROLL for (int i = 0; i < height; i++) {                                     \
        FP_OF(vec) factor = FP_OF(splat)(entry[i * row_stride]);                     \
        FP_EACH(width) sum[i][k] = FP_OF(fma)(factor, x[k * x_stride], sum[i][k]);   \
    }

FP_INLINE void FP_OF(tile)(const int height, const int width, const int stride, const FP_OF(product) *p,
                           ptrdiff_t row, const FP_OF(vec) *x, ptrdiff_t x_stride, FP_OF(vec) *out,
                           ptrdiff_t out_stride) {
    FP_OF(vec) sum[16][2];
    const ptrdiff_t row_stride = stride ? stride : p->row_stride, column_stride = p->column_stride;
    const FP_NUMBER *entry = p->matrix + row * row_stride;
    FP_OF(vec) *outs[2] = {out + row, out + row + (width - 1) * out_stride}; /* or GCC keeps an address for each sum */
    if (p->accumulate) {
        FP_UNROLL for (int i = 0; i < height; i++) FP_EACH(width) sum[i][k] = outs[k][i];
    } else if (p->offset) {
        FP_UNROLL for (int i = 0; i < height; i++) FP_EACH(width) sum[i][k] = FP_OF(splat)(p->offset[row + i]);
    } else {
        FP_UNROLL for (int i = 0; i < height; i++) FP_EACH(width) sum[i][k] = FP_OF(splat)(0);
    }
    const FP_OF(vec) *end = x + p->columns;
    if (height >= FP_TILE && row_stride >= FP_LONG_ROW) { /* fetch the tile after next meanwhile */
        uintptr_t ahead = (uintptr_t)entry + 2 * height * row_stride * sizeof *entry;
        for (; x < end; x++, entry += column_stride, ahead += height * sizeof *entry) {
            fp_prefetch(ahead);
            FP_ADD_COLUMN
        }
    } else {
        for (; x < end; x++, entry += column_stride) FP_ADD_COLUMN
    }
    FP_UNROLL for (int i = 0; i < height; i++) FP_EACH(width) outs[k][i] = sum[i][k];
}

#define FP_TILE_CASE(height)                                                                             \
    case height:                                                                                         \
        if (height <= tallest) FP_OF(tile)(height, width, stride, p, row, x, x_stride, out, out_stride); \
        break

/* Tiles of nearly equal height: a short last one could not keep the multipliers busy. */
FP_INLINE void FP_OF(panel)(const int tallest, const int width, const int stride, const FP_OF(product) *p,
                            const FP_OF(vec) *x, ptrdiff_t x_stride, FP_OF(vec) *out, ptrdiff_t out_stride) {
    ptrdiff_t tiles = (p->rows + tallest - 1) / tallest, height = tallest;
    for (ptrdiff_t row = 0; tiles > 0; tiles--, row += height) {
        while ((height - 1) * tiles >= p->rows - row) height--;
        switch (height) {
            FP_TILE_CASE(1); FP_TILE_CASE(2); FP_TILE_CASE(3); FP_TILE_CASE(4);
            FP_TILE_CASE(5); FP_TILE_CASE(6); FP_TILE_CASE(7); FP_TILE_CASE(8);
            FP_TILE_CASE(9); FP_TILE_CASE(10); FP_TILE_CASE(11); FP_TILE_CASE(12);
            FP_TILE_CASE(13); FP_TILE_CASE(14); FP_TILE_CASE(15); FP_TILE_CASE(16);
        }
    }
}

/* `stride` is the row stride as a constant, or 0 to read it from `p`. A constant spares each row an address
 * register, which allows the tall tile that a lone group needs to keep the multipliers busy. */
FP_INLINE void FP_OF(multiply_strided)(const int stride, const FP_OF(product) *p, ptrdiff_t groups,
                                       const FP_OF(vec) *x, ptrdiff_t x_stride, FP_OF(vec) *out,
                                       ptrdiff_t out_stride) {
    for (; groups >= 2; groups -= 2, x += 2 * x_stride, out += 2 * out_stride) {
        FP_OF(panel)(FP_TILE, 2, stride, p, x, x_stride, out, out_stride);
    }
    if (groups) FP_OF(panel)(stride ? FP_TALL_TILE : 8, 1, stride, p, x, x_stride, out, out_stride);
}

static inline void FP_OF(multiply)(const FP_OF(product) *p, ptrdiff_t groups, const FP_OF(vec) *x,
                                   ptrdiff_t x_stride, FP_OF(vec) *out, ptrdiff_t out_stride) {
    FP_OF(multiply_strided)(0, p, groups, x, x_stride, out, out_stride);
}

#undef FP_NUMBER
#undef FP_OF
