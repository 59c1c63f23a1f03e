/* Running a grid. Each thread of a block is a fiber, which runs until it meets a barrier. */
#include "kernels/cuda/tests/stand_in/kernel_language.h"

uint3 threadIdx, blockIdx;
dim3 blockDim;

/* swapcontext makes a system call for the signal mask, and is some 30 times slower. */
extern "C" void stand_in_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .globl stand_in_switch
    .hidden stand_in_switch
stand_in_switch:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret
    .popsection
)");

namespace stand_in {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, SAVED_REGISTERS = 6, SPARSE_THREADS = 8192;
/* Not a power of two, or the stacks' tops would all share a cache set. */
constexpr size_t STACK_WORDS = 4096 + 72;

enum class State { ready, at_shuffle, at_barrier, done };

struct Fiber {
    void *stack;
    State state;
    int line;           /* of the barrier */
    unsigned shuffles;  /* so far */
    uint64_t offers[2]; /* used in turn, since a lane may run one shuffle ahead of its partner */
};

static Fiber fibers[MAX_THREADS];
alignas(16) static void *stacks[MAX_THREADS][STACK_WORDS];
static void *scheduler; /* NULL while a thread runs as a plain call */
static const std::function<void()> *kernel;
static bool reversed;

static void yield(State state) {
    if (!scheduler) {
        refuse("a thread met a barrier that another of its block had returned before");
        return;
    }
    fibers[threadIdx.x].state = state;
    stand_in_switch(&fibers[threadIdx.x].stack, scheduler);
}

/* Its frame is never left, so ASan must not mark it. */
__attribute__((no_sanitize("address"))) static void fiber_main() {
    (*kernel)();
    fibers[threadIdx.x].state = State::done;
    stand_in_switch(&fibers[threadIdx.x].stack, scheduler);
}

static void start(unsigned thread) {
    void **entry = &stacks[thread][STACK_WORDS - 2];
    *entry = reinterpret_cast<void *>(fiber_main);
    fibers[thread] = {entry - SAVED_REGISTERS, State::ready};
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    stand_in_switch(&scheduler, fibers[thread].stack);
    scheduler = nullptr;
}

void meet_block(int line) {
    fibers[threadIdx.x].line = line;
    yield(State::at_barrier);
}

uint64_t exchange_in_warp(uint64_t bits, int lane_mask) {
    const unsigned thread = threadIdx.x, turn = fibers[thread].shuffles++ % 2;
    fibers[thread].offers[turn] = bits;
    yield(State::at_shuffle);
    return fibers[thread ^ lane_mask % WARP].offers[turn];
}

static unsigned in_order(unsigned i, unsigned count) {
    return reversed ? count - 1 - i : i;
}

/* Until each lane is done or at a barrier. */
static void run_warp(unsigned first, unsigned lanes) {
    while (health() == cudaSuccess) {
        unsigned shuffling = 0;
        for (unsigned i = 0; i < lanes; i++) {
            const unsigned thread = first + in_order(i, lanes);
            if (fibers[thread].state == State::ready)
                resume(thread);
            if (fibers[thread].state == State::at_shuffle) {
                fibers[thread].state = State::ready;
                shuffling++;
            }
        }
        if (shuffling == 0)
            return;
        if (shuffling != WARP)
            refuse("only %u lanes of a warp came to a shuffle", shuffling);
    }
}

static void run_fibers(unsigned threads) {
    const unsigned warps = (threads + WARP - 1) / WARP;
    while (health() == cudaSuccess) {
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = in_order(i, warps) * WARP;
            run_warp(first, threads - first < WARP ? threads - first : WARP);
        }
        const Fiber lead = fibers[0];
        for (unsigned thread = 0; thread < threads; thread++) {
            if (fibers[thread].state != lead.state || fibers[thread].line != lead.line)
                refuse("the threads of a block did not all come to the same barrier");
            fibers[thread].state = State::ready;
        }
        if (lead.state == State::done)
            return;
    }
}

/* If the first thread meets no barrier then none may, and the others need no fibers. */
static void run_block(unsigned threads) {
    const unsigned first = in_order(0, threads);
    start(first);
    resume(first);
    const bool has_barriers = fibers[first].state != State::done;
    for (unsigned i = 1; i < threads; i++) {
        threadIdx.x = in_order(i, threads);
        if (has_barriers)
            start(threadIdx.x);
        else
            (*kernel)();
    }
    if (has_barriers)
        run_fibers(threads);
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t *config, std::function<void()> thread) {
    const dim3 grid = config->gridDim, block = config->blockDim;
    if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > MAX_THREADS)
        return refuse("a launch of %u blocks of %u threads", grid.x, block.x);
    if (grid.y * grid.z * block.y * block.z != 1 || config->dynamicSmemBytes != 0)
        return refuse("the stand-in has only grids of one axis, and static shared memory");
    return enqueue_simple(config->stream, current_gpu(), [=] {
        kernel = &thread;
        blockDim = block;
        reversed = !reversed;
        const unsigned most = SPARSE_THREADS / block.x;
        const unsigned count = machine().sparse && grid.x > most ? most : grid.x;
        for (unsigned i = 0; i < count && health() == cudaSuccess; i++) {
            blockIdx.x = grid.x - count + in_order(i, count);
            run_block(block.x);
        }
    });
}

float blur(double exact, int ulps) {
    const float nearest = static_cast<float>(exact);
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    bits += (bits * 0x9e3779b9U >> 16) % (2 * ulps + 1) - ulps;
    float blurred;
    memcpy(&blurred, &bits, sizeof bits);
    const bool keeps_range = isfinite(blurred) && (fabsf(blurred) <= 1) == (fabsf(nearest) <= 1);
    return keeps_range && isfinite(nearest) && nearest != 0 && fabsf(nearest) != 1 ? blurred
                                                                                   : nearest;
}

} // namespace stand_in
