/* What a call costs the calling thread. */
#include "common/text.h"
#include "tools/probe/probe.h"

#include <pthread.h>
#include <stdlib.h>

#define ROUNDS 101
#define CALLS_PER_ROUND 1000 /* fewer than may be pending, so that no launch waits for the GPU */
#define MOST_THREADS 64
#define SMALL_COPY_BYTES 4096
#define KERNELS 10
#define HOT_BYTES (64 * DS_KIB)
#define HISTOGRAM_NS 20000

struct caller {
    pthread_t thread;
    CUcontext context;
    CUfunction kernel;
    CUdeviceptr device;
    double launch_ns, copy_ns;
};

static double median_call_ns(const struct caller *caller, bool copies)
{
    static const char source[SMALL_COPY_BYTES];
    CUdeviceptr device = caller->device;
    /* The driver that does nothing gives every kernel three; a real one reads only the first. */
    void *parameters[] = {&device, &device, &device};
    uint64_t samples[ROUNDS];

    for (size_t round = 0; round < ROUNDS; round++) {
        const uint64_t start_ns = ds_now_ns();
        CUresult result = CUDA_SUCCESS;

        for (size_t i = 0; i < CALLS_PER_ROUND; i++)
            result |= copies ? cuMemcpyHtoD(device, source, sizeof(source))
                             : cuLaunchKernel(caller->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, parameters,
                                              NULL);
        samples[round] = ds_now_ns() - start_ns;
        ds_check_call(result, copies ? "cuMemcpyHtoD" : "cuLaunchKernel");
        DS_CHECK(cuCtxSynchronize());
    }
    return (double)ds_median(samples, ROUNDS) / CALLS_PER_ROUND;
}

static void *make_calls(void *argument)
{
    struct caller *caller = argument;

    DS_CHECK(cuCtxSetCurrent(caller->context));
    caller->launch_ns = median_call_ns(caller, false);
    caller->copy_ns = median_call_ns(caller, true);
    return NULL;
}

void ds_probe_calls(json_object *figures, const uint64_t *arguments)
{
    const size_t threads = ds_min(arguments[0], MOST_THREADS);
    struct caller callers[MOST_THREADS] = {{.kernel = ds_gpu_kernel("ds_nothing")}};

    DS_CHECK(cuCtxGetCurrent(&callers[0].context));
    DS_CHECK(cuMemAlloc(&callers[0].device, SMALL_COPY_BYTES));
    for (size_t i = 1; i < threads; i++)
        callers[i] = callers[0];
    for (size_t i = 1; i < threads; i++)
        ds_need(pthread_create(&callers[i].thread, NULL, make_calls, &callers[i]) == 0);
    make_calls(&callers[0]);
    for (size_t i = 1; i < threads; i++)
        pthread_join(callers[i].thread, NULL);
    ds_json_put(figures, "launch_ns", callers[0].launch_ns);
    ds_json_put(figures, "small_copy_ns", callers[0].copy_ns);
}

static double resident_bytes(void)
{
    char status[4096];
    uint64_t kib = 0;

    if (ds_text_read(status, sizeof(status), "/proc/self/status"))
        ds_text_field(status, "RssAnon:", &kib);
    return (double)(kib * DS_KIB);
}

static uint64_t histogram_median(const uint64_t *histogram, uint64_t count)
{
    uint64_t ns = 0;

    for (uint64_t seen = histogram[0]; seen <= count / 2; seen += histogram[ns])
        ns++;
    return ns;
}

/*
 * Shaped like inference: one launch in ten reads the next of the allocations, round and round,
 * and the rest work on small buffers. Only for a driver that does nothing.
 */
void ds_probe_paging_cost(json_object *figures, const uint64_t *arguments)
{
    const uint64_t count = arguments[0], launches = arguments[2];
    CUdeviceptr *weights = (CUdeviceptr *)ds_touched_memory(count * sizeof(*weights)), hot[2];
    uint64_t *histogram = (uint64_t *)ds_touched_memory((HISTOGRAM_NS + 1) * sizeof(*histogram)),
             total_ns = 0;
    CUfunction kernels[KERNELS];

    for (size_t i = 0; i <= HISTOGRAM_NS; i++)
        histogram[i] = 0;
    for (size_t i = 0; i < KERNELS; i++)
        kernels[i] = ds_gpu_kernel("ds_stir");

    const double before = resident_bytes();

    for (size_t i = 0; i < DS_COUNT(hot); i++)
        DS_CHECK(cuMemAlloc(&hot[i], HOT_BYTES));
    for (size_t i = 0; i < count; i++)
        DS_CHECK(cuMemAlloc(&weights[i], arguments[1]));
    for (uint64_t i = 0; i < launches; i++) {
        CUdeviceptr *in = i % KERNELS == 0 ? &weights[i / KERNELS % count] : &hot[i % 2];
        const uint64_t start_ns = ds_now_ns();

        DS_CHECK(cuLaunchKernel(kernels[i % KERNELS], 1, 1, 1, 1, 1, 1, 0, NULL,
                                (void *[]){&hot[~i % 2], in, &(uint64_t){0}, &(uint32_t){0}},
                                NULL));

        const uint64_t ns = ds_now_ns() - start_ns;

        histogram[ds_min(ns, HISTOGRAM_NS)]++;
        total_ns += ns;
        if (i == launches / 10)
            ds_json_put(figures, "early_memory_bytes", resident_bytes() - before);
    }
    ds_json_put(figures, "memory_bytes", resident_bytes() - before);
    ds_json_put(figures, "median_ns", (double)histogram_median(histogram, launches));
    ds_json_put(figures, "mean_ns", (double)total_ns / (double)launches);
}
