/* The runtime's devices, errors, streams and events. */
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <deque>
#include <vector>

using stand_in::Step;

struct CUstream_st {
    int gpu;
    std::deque<std::function<Step()>> work;
    uint64_t enqueued = 0, done = 0;
    bool polled = false;
};

/* Reached when its stream has done that much work. */
struct CUevent_st {
    int gpu;
    cudaStream_t stream = nullptr;
    uint64_t position = 0;
};

static stand_in::Machine powered;
static int current;
static char misuse[300];
static std::vector<cudaStream_t> streams;

static bool advance(cudaStream_t stream) {
    if (stream->work.empty() || *misuse)
        return false;
    const Step step = stream->work.front()();
    if (step == Step::done) {
        stream->work.pop_front();
        stream->done++;
    }
    return step != Step::blocked;
}

/* The other streams move only while this one is blocked. */
static void await(cudaStream_t stream) {
    for (bool moved = true; moved && !stream->work.empty();) {
        moved = advance(stream);
        for (size_t i = 0; !moved && i < streams.size(); i++)
            moved = advance(streams[i]);
    }
}

namespace stand_in {

const Machine &machine() {
    return powered;
}

void reset(const Machine &machine) {
    powered = machine;
    current = 0;
    *misuse = '\0';
}

cudaError_t refuse(const char *format, ...) {
    if (!*misuse) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(misuse, sizeof misuse, format, arguments);
        va_end(arguments);
    }
    return health();
}

cudaError_t health() {
    return *misuse ? cudaErrorLaunchFailure : cudaSuccess;
}

int current_gpu() {
    return current;
}

cudaError_t enqueue(cudaStream_t stream, int gpu, std::function<Step()> work) {
    if (std::find(streams.begin(), streams.end(), stream) == streams.end())
        return refuse("work was put in the default stream, or in one that does not exist");
    if (stream->gpu != gpu)
        return refuse("work for GPU %d was put in a stream of GPU %d", gpu, stream->gpu);
    if (!*misuse) {
        stream->work.push_back(std::move(work));
        stream->enqueued++;
        stream->polled = false;
    }
    return health();
}

cudaError_t enqueue_simple(cudaStream_t stream, int gpu, std::function<void()> work) {
    return enqueue(stream, gpu, [work = std::move(work)] {
        work();
        return Step::done;
    });
}

void drain(int gpu) {
    for (cudaStream_t stream : streams)
        if (stream->gpu == gpu) {
            await(stream);
            if (!stream->work.empty())
                refuse("a call without a deadline waits for a stream that is blocked");
        }
}

} // namespace stand_in

using stand_in::health;
using stand_in::refuse;

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorMemoryAllocation)
        return "out of memory";
    return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : misuse;
}

cudaError_t cudaGetLastError() {
    return health();
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    return cudaDriverGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (powered.gpus == 0)
        return cudaErrorNoDevice;
    *count = powered.gpus;
    return health();
}

cudaError_t cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= powered.gpus)
        return refuse("there is no GPU %d", gpu);
    current = gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu) {
    if (gpu < 0 || gpu >= powered.gpus)
        return refuse("there is no GPU %d", gpu);
    *properties = {};
    snprintf(properties->name, sizeof properties->name, "CPU stand-in (not a GPU)%s",
             powered.mig ? " MIG 1g.10gb" : "");
    properties->major = 9; /* whose FP8 products the stand-in has */
    properties->totalGlobalMem = powered.gpu_bytes;
    properties->uuid.bytes[15] = static_cast<char>(gpu);
    properties->pciBusID = gpu;
    return health();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = streams.emplace_back(new CUstream_st{current});
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    streams.erase(std::remove(streams.begin(), streams.end(), stream), streams.end());
    delete stream;
    return health();
}

/* The first query after new work always finds the stream busy. */
cudaError_t cudaStreamQuery(cudaStream_t stream) {
    if (stream->polled)
        await(stream);
    stream->polled = true;
    return *misuse || stream->work.empty() ? health() : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st{current};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return health();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    if (!stream || event->gpu != stream->gpu)
        return refuse("an event of GPU %d was recorded in another's stream", event->gpu);
    event->stream = stream;
    event->position = stream->enqueued;
    return health();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    if (!event->stream)
        return refuse("a stream waits for an event that was never recorded");
    return stand_in::enqueue(stream, current, [recorded = *event] {
        return recorded.stream->done >= recorded.position ? Step::done : Step::blocked;
    });
}
