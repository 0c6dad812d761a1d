/* With a few rows a product takes as long as reading its matrix, so the work is to keep memory
 * busy, also from one kernel to the next.
 *
 * A block takes a band of the matrix's rows, and streams it through a ring in shared memory, along
 * with the same columns of the input. Each warp multiplies its share of the columns, with the
 * matrix as the 16-row operand, and at the end the block adds the warps' sums up. A ring takes half
 * of an SM's shared memory, so that the next product's can fill while this one runs. */
#include "compute/cuda/kernels/kernel.cuh"

#include "compute/cuda/kernels/pieces.cuh"

extern "C" {
#include "compute/cuda/kernels/skinny.h"
}

namespace
{

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr uint32_t FEW_ROWS = 8, MAX_ROWS = 32;

struct product {
    const uint16_t *matrix, *in;
    const float *bias;
    compute_rows out;
    uint32_t row_count, outputs, inputs;
    bool gated, accumulate;
};

/* `pending` is known to the compiler, but in the emulation it is no constant. */
template <int MOST> __device__ void copy_wait_for(int pending)
{
    if (pending >= MOST)
        copy_wait<MOST>();
    else if constexpr (MOST > 0)
        copy_wait_for<MOST - 1>(pending);
}

/* A block with BAND rows of the matrix, for up to ROWS of input. Of a gated matrix, the second half
 * of the band is up's. The shape is fixed because so few warps cannot hide any arithmetic. */
template <typename T, uint32_t BAND, uint32_t ROWS> struct band {
    /* A stage is the band and then the input, in DEPTH columns: CHUNK for each warp. */
    static constexpr uint32_t CHUNK = ROWS <= 16 ? 32 : 16, DEPTH = WARPS * CHUNK;
    static constexpr uint32_t STAGE = (BAND + ROWS) * DEPTH, SUMS_PITCH = BAND + 4;
    static constexpr uint32_t ROW_THREADS = DEPTH / 8, COPY_ROWS = THREADS / ROW_THREADS;

    /* A ring takes half of what an SM of the target has, or else the least that works. */
    __host__ __device__ static constexpr uint32_t stage_count(int target)
    {
        const uint32_t kib = target == 90 ? 112 : target == 80 ? 80 : target == 89 ? 48 : 0;
        return MAX(2, kib * 1024 / (STAGE * sizeof(uint16_t)));
    }

    /* The pieces of a row are permuted, so that 8 rows have a column in different banks. */
    __device__ static uint32_t place(uint32_t row, uint32_t column)
    {
        return row * DEPTH + (column ^ row % 8 * 8);
    }

    const product &p;
    const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const uint32_t copy_row = threadIdx.x / ROW_THREADS,
                   copy_column = threadIdx.x % ROW_THREADS * 8;
    const uint32_t width = p.gated ? BAND / 2 : BAND, first_output = blockIdx.x * width;
    const uint16_t *sources[(BAND + ROWS) / COPY_ROWS]; /* Of this thread's copies. */
    float sums[BAND / 16][ROWS / 8][4] = {};

    /* A band that passes the end of the matrix repeats its last row. */
    __device__ explicit band(const product &described) : p(described)
    {
#pragma unroll
        for (uint32_t i = 0; i < BAND / COPY_ROWS; i++) {
            const uint32_t at = i * COPY_ROWS + copy_row, is_up = at >= width;
            const size_t row = min(first_output + at - is_up * width, p.outputs - 1);
            sources[i] = p.matrix + (row + (is_up ? p.outputs : 0)) * p.inputs + copy_column;
        }
#pragma unroll
        for (uint32_t i = 0; i < ROWS / COPY_ROWS; i++)
            sources[BAND / COPY_ROWS + i] =
                p.in + ((i * COPY_ROWS + copy_row) * p.inputs + copy_column);
    }

    __device__ static uint16_t *stage(uint32_t slot)
    {
        return (uint16_t *)dynamic_shared() + (size_t)slot * STAGE;
    }

    /* Starts to copy the next columns of some of a stage's rows. Those past the input's last are
     * left as they are: they spoil only sums that nobody reads. */
    template <uint32_t FIRST, uint32_t END> __device__ void fetch(uint32_t slot, uint32_t column)
    {
        if (column + copy_column >= p.inputs)
            return;
        uint16_t *to = stage(slot) + place(copy_row, copy_column);
#pragma unroll
        for (uint32_t row = FIRST; row < END; row += COPY_ROWS) {
            if (row < BAND || row - BAND + copy_row < p.row_count)
                copy_start(to + row * DEPTH, sources[row / COPY_ROWS]);
            sources[row / COPY_ROWS] += DEPTH;
        }
    }

    __device__ void multiply(const uint16_t *from)
    {
        constexpr uint32_t ACROSS = CHUNK / 8; /* The input's fragments, in squares of 8 x 8. */
        const uint32_t in_row = BAND + lane / 8 / ACROSS * 8 + lane % 8;
        const uint16_t *own_in = from + place(in_row, warp * CHUNK + lane / 8 % ACROSS * 8);
        uint32_t in[ROWS / 8 * ACROSS / 4][4];
#pragma unroll
        for (uint32_t i = 0; i < ROWS / 8 * ACROSS / 4; i++)
            ldmatrix(in[i], own_in + i * 32 / ACROSS * DEPTH);
#pragma unroll
        for (uint32_t k = 0; k < CHUNK; k += 16)
#pragma unroll
            for (uint32_t m = 0; m < BAND / 16; m++) {
                uint32_t weights[4];
                ldmatrix(weights, from + place(lane % 16, warp * CHUNK + k + lane / 16 * 8) +
                                      m * 16 * DEPTH);
#pragma unroll
                for (uint32_t n = 0; n < ROWS / 8; n++) {
                    const uint32_t square = n * ACROSS + k / 8, *pair = in[square / 4] + square % 4;
                    T::mma(sums[m][n], weights, pair[0], pair[1]);
                }
            }
    }

    __device__ void stream()
    {
        const uint32_t stages = stage_count(arch());
        for (uint32_t slot = 0; slot < stages - 1; slot++)
            fetch<0, BAND>(slot, slot * DEPTH);
        await_inputs();
        for (uint32_t slot = 0; slot < stages - 1; slot++) {
            fetch<BAND, BAND + ROWS>(slot, slot * DEPTH);
            copy_commit();
        }

        for (uint32_t column = 0, slot = 0, spent = stages - 1; column < p.inputs;
             column += DEPTH) {
            copy_wait_for<stage_count(90)>((int)stages - 2);
            __syncthreads();
            fetch<0, BAND + ROWS>(spent, column + (stages - 1) * DEPTH);
            copy_commit();
            if (column + warp * CHUNK < p.inputs)
                multiply(stage(slot));
            spent = slot;
            slot = slot == stages - 1 ? 0 : slot + 1;
        }
    }

    /* Once the ring is done with, it holds [warp][row][the band]. */
    __device__ float *shared_sums(uint32_t of_warp, uint32_t row) const
    {
        return (float *)dynamic_shared() + (size_t)(of_warp * ROWS + row) * SUMS_PITCH;
    }

    __device__ void share_sums() const
    {
        float *own = shared_sums(warp, lane % 4 * 2) + lane / 4;
#pragma unroll
        for (uint32_t m = 0; m < BAND / 16; m++)
#pragma unroll
            for (uint32_t n = 0; n < ROWS / 8; n++)
#pragma unroll
                for (uint32_t i = 0; i < 4; i++)
                    own[(n * 8 + i % 2) * SUMS_PITCH + m * 16 + i / 2 * 8] = sums[m][n][i];
    }

    __device__ piece<float, 4> total(uint32_t row, uint32_t at, uint32_t bias_index) const
    {
        piece<float, 4> values = p.bias ? load_wide<4>(p.bias, bias_index) : piece<float, 4>{};
#pragma unroll
        for (uint32_t other = 0; other < WARPS; other++)
            values += load_wide<4>(shared_sums(other, row), at);
        return values;
    }

    __device__ void write_out() const
    {
        for (uint32_t i = threadIdx.x * 4; i < p.row_count * BAND; i += THREADS * 4) {
            const uint32_t row = i / BAND, at = i % BAND, output = first_output + at;
            if (at >= width || output >= p.outputs)
                continue;
            piece<float, 4> values = total(row, at, output);
            if (p.gated)
                values = gated(values, total(row, width + at, p.outputs + output));
            if (p.accumulate)
                values += load_wide<4>(p.out.data, (size_t)row * p.outputs + output);
            store<T>(p.out, (size_t)row * p.outputs + output, values);
        }
    }
};

template <typename T, uint32_t BAND, uint32_t ROWS>
__global__ void __launch_bounds__(THREADS, 2) skinny(const product p)
{
    let_next_start();
    band<T, BAND, ROWS> own(p);
    own.stream();
    __syncthreads();
    own.share_sums();
    __syncthreads();
    own.write_out();
}

template <uint32_t BAND, uint32_t ROWS> void launch_bands(const cuda_card *card, const product &p)
{
    using shape = band<f16, BAND, ROWS>;
    const size_t stages = MIN(shape::stage_count(card->arch), howmany(p.inputs, shape::DEPTH));
    const size_t ring_bytes = sizeof(uint16_t) * stages * shape::STAGE;
    const size_t sums_bytes = sizeof(float) * WARPS * ROWS * shape::SUMS_PITCH;
    launch(card, FOR_TYPE(card, skinny, BAND, ROWS), howmany(p.outputs, p.gated ? BAND / 2 : BAND),
           THREADS, MAX(ring_bytes, sums_bytes), p);
}

template <uint32_t BAND> void launch_for(const cuda_card *card, const product &p)
{
    (p.row_count <= FEW_ROWS ? launch_bands<BAND, FEW_ROWS> : launch_bands<BAND, MAX_ROWS>)(card,
                                                                                            p);
}

} // namespace

/* Without asynchronous copies, more rows would leave too little of the matrix under way. */
bool cuda_skinny_fits(const cuda_card *card, const compute_weight *weight, uint32_t row_count)
{
    return weight->type == card->type && row_count <= (card->arch >= 80 ? MAX_ROWS : FEW_ROWS) &&
           weight->inputs % 32 == 0 && weight->outputs % 4 == 0;
}

void cuda_skinny_launch(const cuda_card *card, const compute_linear *op, uint32_t row_count,
                        const void *in)
{
    const compute_weight *w = op->weight;
    const product p = {(const uint16_t *)w->data,
                       (const uint16_t *)in,
                       values_of(op->bias),
                       op->out,
                       row_count,
                       w->outputs,
                       w->inputs,
                       w->kind == COMPUTE_GATED,
                       op->accumulate};
    /* Each block reads all of the input, so bands are narrow only while that fills more SMs. */
    const bool narrow = cuda_matrix_rows(w) <= 32 * card->sm_count;
    (narrow ? launch_for<32> : launch_for<48>)(card, p);
}
